#include "ridgeline/onnx/call.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "ridgeline/core/format.hpp"
#include "ridgeline/onnx/rules/rules.hpp"

namespace ridgeline::onnx {
namespace {

// A float tensor longer than this is a weight, and a longer list of any type is no shape.
constexpr std::int64_t longest_factors = 64;

Error malformed(const std::string& problem) {
  return {problem, "the node breaks the ONNX specification; export the model again"};
}

std::int64_t saturated(std::int64_t value) {
  return std::clamp(value, -(std::int64_t{1} << 60), std::int64_t{1} << 60);
}

}  // namespace

Call::Call(const NodeProto& node, std::span<const Attribute> attributes,
           std::vector<const Value*> inputs, std::int64_t opset, TensorData& data,
           FlatBuilder& builder)
    : node(node),
      opset(opset),
      attributes_(attributes),
      inputs_(std::move(inputs)),
      data_(data),
      builder_(builder) {}

const Value& Call::in(int i) const {
  if (!has(i)) throw malformed(fmt::format("input {} is missing", i));
  return *inputs_[static_cast<std::size_t>(i)];
}

const Dims& Call::dims(int i, int least_rank) const {
  const Value& value = in(i);
  if (value.form != Value::Form::Tensor)
    throw malformed(fmt::format("input {} is not a tensor", i));
  if (std::ssize(value.dims) < least_rank)
    throw clash(fmt::format("input {} needs at least {} axes", i, least_rank));
  return value.dims;
}

std::size_t Call::axis(std::int64_t axis, int rank) const {
  if (axis < -rank || axis >= rank)
    throw clash(fmt::format("there is no axis {} among {}", axis, rank));
  return static_cast<std::size_t>(axis < 0 ? axis + rank : axis);
}

const Values* Call::values(int i, bool needed) const {
  const Value& value = in(i);
  const std::int64_t limit = needed                  ? longest_list
                             : is_float(value.dtype) ? longest_factors
                                                     : fold_limit;
  if (value.source != nullptr && value.elements() <= limit) {
    auto read = data_.read(*std::exchange(value.source, nullptr), value.elements());
    if (read) value.data = std::make_shared<Values>(std::move(*read));
  }
  static const Values none;
  return value.form == Value::Form::Tensor && !value.data && value.elements() == 0
             ? &none
             : value.data.get();
}

const Values& Call::reals(int i) const {
  if (const Values* known = values(i, true)) return *known;
  const std::string why =
      !tensor(i).is_static() ? "known only when the model runs"
      : data_.absent_file().empty()
          ? "absent or too many to compute"
          : fmt::format("absent or too many to compute; put {} beside the model",
                        data_.absent_file());
  throw Unsized{fmt::format("its shape depends on the values of '{}', which are {}",
                            node.inputs[static_cast<std::size_t>(i)], why)};
}

Dims Call::ints(int i) const {
  const Values& known = reals(i);
  Dims result(known.size());
  std::ranges::transform(known, result.begin(), to_integer);
  return result;
}

std::int64_t Call::scalar(int i) const {
  if (in(i).elements() != 1) throw clash(fmt::format("input {} is not a single number", i));
  return ints(i)[0];
}

const Attribute* Call::find(std::string_view name) const {
  const auto found = std::ranges::find(attributes_, name, &Attribute::name);
  return found == attributes_.end() ? nullptr : &*found;
}

std::int64_t Call::integer(std::string_view name) const {
  if (find(name) == nullptr) throw malformed(fmt::format("the attribute '{}' is missing", name));
  return integer(name, 0);
}

std::int64_t Call::integer(std::string_view name, std::int64_t fallback) const {
  const Attribute* found = find(name);
  return found == nullptr ? fallback : found->ints.empty() ? 0 : saturated(found->ints[0]);
}

std::int64_t Call::positive(std::string_view name, std::optional<std::int64_t> fallback) const {
  const std::int64_t value = fallback ? integer(name, *fallback) : integer(name);
  if (value < 1)
    throw malformed(fmt::format("the attribute '{}' is {}, not 1 or more", name, value));
  return value;
}

double Call::real(std::string_view name, double fallback) const {
  const Attribute* found = find(name);
  return found == nullptr ? fallback : found->reals.empty() ? 0 : found->reals[0];
}

std::string_view Call::text(std::string_view name, std::string_view fallback) const {
  const Attribute* found = find(name);
  return found == nullptr || found->texts.empty() ? fallback : found->texts[0];
}

Dims Call::list(std::string_view name) const {
  const Attribute* found = find(name);
  Dims result = found == nullptr ? Dims{} : found->ints;
  std::ranges::transform(result, result.begin(), saturated);
  return result;
}

DType Call::type_attribute(std::string_view name, DType fallback) const {
  const std::int64_t code = integer(name, 0);
  return code == 0 ? fallback : dtype_of(code);
}

Value& Call::out(int i, Value value) {
  if (std::ssize(outputs) <= i) outputs.resize(static_cast<std::size_t>(i) + 1);
  value.low = nullptr;
  value.tensor = no_tensor;
  return outputs[static_cast<std::size_t>(i)] = std::move(value);
}

void Call::bounded_out(int i, Dims dims, DType dtype, std::size_t axis) {
  Value& value = out(i, dims, dtype);
  dims.at(axis) = dims[axis] > 1 ? 1 : 0;
  value.low = std::make_shared<Value>(make_tensor(std::move(dims), dtype));
}

void Call::fold(const std::function<double(const Dims&)>& element) {
  Value& value = outputs.at(0);
  const std::int64_t count = value.elements();
  if (count > fold_limit) return;
  Values values(static_cast<std::size_t>(count));
  Dims at(value.dims.size());
  for (double& slot : values) {
    const double exact = element(at);
    const bool single = value.dtype == DType::Fp32 && std::abs(exact) < 1e38;
    slot = value.dtype == DType::Bool ? exact != 0
           : is_integer(value.dtype)  ? std::trunc(exact)
           : single                   ? static_cast<float>(exact)
                                      : exact;
    for (std::size_t axis = at.size(); axis-- > 0;) {
      if (++at[axis] < value.dims[axis]) break;
      at[axis] = 0;
    }
  }
  value.data = std::make_shared<Values>(std::move(values));
}

Node& Call::emit(Op op, Function with, const std::vector<Operand>& inputs,
                 const std::vector<Operand>& results) {
  emitted.push_back({{.op = op, .function = with, .flops_per_element = flops_per_element(op, with)},
                     inputs,
                     results});
  return emitted.back().node;
}

Node& Call::emit(Op op) {
  std::vector<Operand> all(inputs_.size());
  std::iota(all.begin(), all.end(), 0);
  return emit(op, function, all);
}

void Call::mark_buffers(const std::vector<int>& inputs) {
  for (const int i : inputs) {
    if (!has(i) || !tensor(i).is_stored()) continue;
    builder_[in(i).tensor].kind = builder_[builder_.graph().storage_of(in(i).tensor)].kind =
        Kind::Buffer;
  }
}

void Call::mark_packed(int i, std::int64_t values) { builder_[in(i).tensor].values = values; }

ShapeClash Call::clash(const std::string& problem) const {
  std::vector<std::string> shapes;
  for (const Value* input : std::span(inputs_).first(std::min<std::size_t>(inputs_.size(), 6))) {
    if (input != nullptr) shapes.push_back(describe(input->dims));
  }
  return {fmt::format("shapes clash: {} (its inputs are {})", problem, join(shapes)),
          "check the input shapes; the export may support only the size it was traced at"};
}

void Call::require_equal(std::int64_t a, std::int64_t b, std::string_view what) const {
  if (a != b && !lenient) throw clash(fmt::format("{} are {} and {}", what, a, b));
}

std::int64_t Call::divide(std::int64_t total, std::int64_t parts, std::string_view what) const {
  if (parts < 1 || (total % parts != 0 && !lenient)) {
    throw clash(fmt::format("{} {} cannot be split by {}", total, what, parts));
  }
  return (total + parts - 1) / parts;
}

Dims broadcast(const Call& call, const Dims& a, const Dims& b) {
  Dims result = a.size() >= b.size() ? a : b;
  const Dims& other = a.size() >= b.size() ? b : a;
  for (std::size_t i = 0; i < other.size(); ++i) {
    std::int64_t& dim = result[result.size() - other.size() + i];
    if (other[i] == 1) continue;
    if (dim != 1) call.require_equal(dim, other[i], "sizes that must broadcast");
    dim = dim == 1 ? other[i] : std::min(dim, other[i]);
  }
  return result;
}

std::size_t flat_index(const Dims& dims, const Dims& at) {
  std::int64_t index = 0;
  for (std::size_t i = 0; i < dims.size(); ++i) {
    index = index * dims[i] + (dims[i] == 1 ? 0 : at.at(at.size() - dims.size() + i));
  }
  return static_cast<std::size_t>(index);
}

const Rule* find_rule(const NodeProto& node) {
  static const auto rules = [] {
    std::unordered_map<std::string_view, const Rule*> all;
    for (const auto table :
         {elementwise_rules(), layout_rules(), indexing_rules(), source_rules(), reduction_rules(),
          product_rules(), einsum_rules(), spatial_rules(), attention_rules(), fused_rules(),
          sequence_rules(), signal_rules(), tensorrt_rules()}) {
      for (const Rule& rule : table) {
        for (const auto name : split(rule.op_types, ' ')) all[name] = &rule;
      }
    }
    return all;
  }();
  // TensorRT's parser goes by the op's name alone, so exporters also leave its domain out.
  const bool of_tensorrt = node.domain == "trt" || node.op_type.starts_with("TRT_");
  const std::string prefix = node.domain == "com.microsoft"         ? "ms:"
                             : node.domain == "com.microsoft.nchwc" ? "nchwc:"
                             : node.domain == "ai.onnx.ml"          ? "ml:"
                             : of_tensorrt                          ? "trt:"
                                                                    : "?";
  const auto found = node.domain.empty() && !of_tensorrt
                         ? rules.find(node.op_type)
                         : rules.find(prefix + std::string(node.op_type));
  return found == rules.end() ? nullptr : found->second;
}

}  // namespace ridgeline::onnx
