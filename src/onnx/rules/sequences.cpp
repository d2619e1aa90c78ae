// Sequences and optionals. Holding a tensor in one moves nothing.
#include "ridgeline/onnx/rules/rules.hpp"

namespace ridgeline::onnx {
namespace {

const std::vector<Value>& items_of(const Call& call) {
  if (!call.in(0).items) throw call.clash("input 0 is not a sequence");
  return *call.in(0).items;
}

void hold(Call& call, Value value) {
  call.out(0, std::move(value));
  call.emit(call.input_count() == 0 ? Op::Constant : Op::View, Function::Slice, {0, 1});
}

// One past the end is a valid place to insert at.
std::ptrdiff_t position_in(const Call& call, int i, bool inserts) {
  const auto size = static_cast<int>(items_of(call).size());
  const std::int64_t wanted = call.has(i) ? call.scalar(i) : inserts ? size : -1;
  return inserts && wanted == size ? size : static_cast<std::ptrdiff_t>(call.axis(wanted, size));
}

void construct_sequence(Call& call) {
  std::vector<Value> items;
  for (int i = 0; i < call.input_count(); ++i) items.push_back(call.in(i));
  call.out(0, make_sequence(std::move(items)));
  call.emit(call.input_count() == 0 ? Op::Constant : Op::Copy).detail = Cost{};
}

void insert_item(Call& call) {
  std::vector<Value> items = items_of(call);
  items.insert(items.begin() + position_in(call, 2, true), call.in(1));
  call.out(0, make_sequence(std::move(items)));
  call.emit(Op::Copy).detail = Cost{};
}

void erase_item(Call& call) {
  std::vector<Value> items = items_of(call);
  items.erase(items.begin() + position_in(call, 1, false));
  hold(call, make_sequence(std::move(items)));
}

void item_at(Call& call) {
  const auto& items = items_of(call);
  const auto like_first = [&](const Value& item) { return same_shape(item, items[0]); };
  if (call.values(1) == nullptr && !items.empty() && std::ranges::all_of(items, like_first)) {
    return hold(call, make_tensor(items[0].dims, items[0].dtype));
  }
  hold(call, items[static_cast<std::size_t>(position_in(call, 1, false))]);
}

void sequence_length(Call& call) {
  call.out(0, make_scalar(static_cast<double>(items_of(call).size()), DType::Int64));
  call.emit(Op::Constant, Function::None, {});
}

void split_to_sequence(Call& call) {
  const std::size_t axis = call.axis(call.integer("axis", 0), call.rank(0));
  const std::int64_t total = call.dims(0)[axis];
  Dims sizes = call.has(1) && call.rank(1) > 0 ? call.ints(1) : Dims{};
  if (!call.has(1) || call.rank(1) == 0) {
    const std::int64_t each = call.has(1) ? call.scalar(1) : 1;
    if (each < 1 || total / each > 1 << 16) throw Unsized{"its parts are empty or too many"};
    for (std::int64_t at = 0; at < total; at += each) sizes.push_back(std::min(each, total - at));
  }
  const bool keeps = call.has(1) || call.integer("keepdims", 1) != 0;
  std::vector<Value> items;
  for (const std::int64_t size : sizes) {
    const Dims& dims = call.dims(0);
    items.push_back(
        make_tensor(keeps ? with(dims, axis, size) : part(dims, 0, axis) + part(dims, axis + 1),
                    call.dtype(0)));
  }
  hold(call, make_sequence(std::move(items)));
}

void concat_from_sequence(Call& call) {
  const auto& items = items_of(call);
  if (items.empty()) throw call.clash("its sequence is empty");
  const Dims& first = items[0].dims;
  const bool stacks = call.integer("new_axis", 0) != 0;
  const std::size_t axis =
      call.axis(call.integer("axis"), static_cast<int>(first.size()) + (stacks ? 1 : 0));
  std::vector<const Value*> inputs;
  for (const Value& item : items) inputs.push_back(&item);
  call.out(stacks ? part(first, 0, axis) + Dims{std::ssize(items)} + part(first, axis)
                  : concatenated(call, inputs, axis));
  call.emit(Op::Copy, Function::Concat, {0});
}

void pass_optional(Call& call) {
  hold(call, call.has(0) ? call.in(0) : Value{.form = Value::Form::EmptyOptional});
}

void has_element(Call& call) {
  call.out(0, make_scalar(call.has(0) && call.in(0).form != Value::Form::EmptyOptional ? 1 : 0,
                          DType::Bool));
  call.emit(Op::Constant, Function::None, {});
}

constexpr auto sequence_table = std::to_array<Rule>({
    {"SequenceEmpty SequenceConstruct", construct_sequence},
    {"SequenceInsert", insert_item},
    {"SequenceErase", erase_item},
    {"SequenceAt", item_at},
    {"SequenceLength", sequence_length},
    {"SplitToSequence", split_to_sequence},
    {"ConcatFromSequence", concat_from_sequence},
    {"Optional OptionalGetElement", pass_optional},
    {"OptionalHasElement", has_element},
});

}  // namespace

std::span<const Rule> sequence_rules() { return sequence_table; }

}  // namespace ridgeline::onnx
