// Ops that pick elements by index or by value. Where the data decides how many are picked, the
// size is the most there can be.
#include <algorithm>

#include "ridgeline/core/format.hpp"
#include "ridgeline/onnx/rules/rules.hpp"

namespace ridgeline::onnx {
namespace {

std::int64_t checked_index(const Call& call, double index, std::int64_t size) {
  const std::int64_t at = to_integer(index);
  if (at < -size || at >= size)
    throw call.clash(fmt::format("index {} is outside an axis of {}", at, size));
  return at < 0 ? at + size : at;
}

void gather(Call& call) {
  const Dims& data = call.dims(0);
  const Dims& indices = call.dims(1);
  const std::size_t axis = call.axis(call.integer("axis", 0), call.rank(0));
  call.out(part(data, 0, axis) + indices + part(data, axis + 1));
  if (call.values(1) != nullptr && call.values(0) != nullptr) {
    call.fold([&](const Dims& at) {
      const double index =
          call.values(1)->at(flat_index(indices, part(at, axis, axis + indices.size())));
      const Dims from = part(at, 0, axis) + Dims{checked_index(call, index, data[axis])} +
                        part(at, axis + indices.size());
      return call.values(0)->at(flat_index(data, from));
    });
  }
  if (call.in(1).elements() == 1 && call.tensor(1).is_static()) {
    call.emit(Op::View, Function::Slice, {0});
  } else if (call.tensor(0).is_stored() && axis == 0 && data.size() == 2) {
    call.emit(Op::Embedding, Function::None, {1, 0});
  } else {
    call.emit(Op::Gather, Function::None, {0, 1});
  }
}

void gather_quantized(Call& call) {
  Dims data = call.dims(0, 1);
  const std::size_t axis = call.axis(call.integer("gather_axis", 0), call.rank(0));
  if (call.dtype(0) == DType::Int8)
    data.back() = times(data.back(), 8 / std::min<std::int64_t>(call.positive("bits", 4), 8));
  call.out(0, part(data, 0, axis) + call.dims(1) + part(data, axis + 1), call.dtype(2));
  call.mark_packed(0, product(data));
  call.mark_buffers({2, 3});
  call.emit(Op::Embedding, Function::None, {1, 0, 2, 3}).flops_per_element = 2;
}

void gather_elements(Call& call) {
  const std::size_t axis = call.axis(call.integer("axis", 0), call.rank(0));
  if (call.rank(1) != call.rank(0)) throw call.clash("data and indices differ in rank");
  call.out(call.dims(1));
  if (call.values(1) != nullptr && call.values(0) != nullptr) {
    call.fold([&](const Dims& at) {
      const double index = call.values(1)->at(flat_index(call.dims(1), at));
      return call.values(0)->at(
          flat_index(call.dims(0), with(at, axis, checked_index(call, index, call.dims(0)[axis]))));
    });
  }
  call.emit(Op::Gather);
}

void gather_nd(Call& call) {
  const Dims& indices = call.dims(1, 1);
  const std::int64_t consumed = call.integer("batch_dims", 0) + indices.back();
  if (consumed < 0 || consumed > call.rank(0))
    throw call.clash("its indices name more axes than the data has");
  call.out(part(indices, 0, indices.size() - 1) +
           part(call.dims(0), static_cast<std::size_t>(consumed)));
  call.emit(Op::Gather);
}

void extract_features(Call& call) {
  const Dims dims = with_last(call.dims(0, 1), call.in(1).elements());
  call.out(dims.size() == 1 ? Dims{1} + dims : dims);
  call.emit(Op::Gather);
}

// Exporters assign into shape vectors with these.
void fold_scatter(Call& call) {
  if (call.rank(0) != 1 || call.text("reduction", "none") != "none") return;
  if (call.values(0) == nullptr || call.values(1) == nullptr || call.values(2) == nullptr) return;
  Values values = *call.values(0);
  for (std::size_t i = 0; i < call.values(1)->size(); ++i) {
    values[static_cast<std::size_t>(
        checked_index(call, (*call.values(1))[i], std::ssize(values)))] = call.values(2)->at(i);
  }
  call.outputs[0].data = std::make_shared<Values>(std::move(values));
}

// The updates come second in the node, whatever their place among the op's inputs.
void scatter(Call& call) {
  call.out(call.dims(0));
  const bool cache = call.is("TensorScatter");
  if (!cache) fold_scatter(call);
  call.emit(Op::Scatter, Function::None, {0, cache ? 1 : 2, cache ? 2 : 1});
}

void one_hot(Call& call) {
  const std::size_t axis = call.axis(call.integer("axis", -1), call.rank(0) + 1);
  call.out(0, part(call.dims(0), 0, axis) + Dims{call.scalar(1)} + part(call.dims(0), axis),
           call.dtype(2));
  call.emit(Op::Elementwise, Function::Equal, {0});
}

void top_k(Call& call) {
  const std::size_t axis = call.axis(call.integer("axis", -1), call.rank(0));
  const bool known = !call.has(1) || call.values(1) != nullptr;
  const std::int64_t size = call.dims(0)[axis];
  const std::int64_t k = !known ? size : call.has(1) ? call.scalar(1) : call.integer("k");
  if (k > size && !call.lenient)
    throw call.clash(fmt::format("it takes the top {} of {}", k, size));
  for (const int i : {0, 1}) {
    const DType dtype = i == 0 ? call.dtype(0) : DType::Int64;
    if (known) call.out(i, with(call.dims(0), axis, k), dtype);
    if (!known) call.bounded_out(i, call.dims(0), dtype, axis);
  }
  call.emit(Op::Select, Function::Max, {0});
}

void non_zero(Call& call) {
  const Values* values = call.values(0);
  if (values == nullptr) {
    call.bounded_out(0, {call.rank(0), call.in(0).elements()}, DType::Int64, 1);
  } else {
    Dims found;
    for (std::size_t i = 0; i < values->size(); ++i) {
      if ((*values)[i] != 0) found.push_back(static_cast<std::int64_t>(i));
    }
    call.out(0, {call.rank(0), std::ssize(found)}, DType::Int64);
    call.fold([&](const Dims& at) {
      const auto axis = static_cast<std::size_t>(at[0]);
      const std::int64_t position =
          found[static_cast<std::size_t>(at[1])] / product(call.dims(0), axis + 1);
      return static_cast<double>(position % call.dims(0)[axis]);
    });
  }
  call.emit(Op::Select, Function::Equal, {0});
}

// Without an axis, these ops work on the flattened input.
std::pair<Dims, std::size_t> along_axis(const Call& call) {
  if (call.find("axis") == nullptr) return {{call.in(0).elements()}, 0};
  return {call.dims(0), call.axis(call.integer("axis"), call.rank(0))};
}

void compress(Call& call) {
  const auto [dims, axis] = along_axis(call);
  if (const Values* keep = call.values(1, true)) {
    call.out(with(dims, axis, std::ssize(*keep) - std::ranges::count(*keep, 0)));
  } else {
    call.bounded_out(0, with(dims, axis, std::min(dims[axis], call.in(1).elements())),
                     call.dtype(0), axis);
  }
  call.emit(Op::Gather);
}

void unique(Call& call) {
  const auto [dims, axis] = along_axis(call);
  call.bounded_out(0, dims, call.dtype(0), axis);
  call.bounded_out(1, {dims[axis]}, DType::Int64, 0);
  call.out(2, {dims[axis]}, DType::Int64);
  call.bounded_out(3, {dims[axis]}, DType::Int64, 0);
  call.emit(Op::Select, Function::Equal, {0});
}

void suppress_overlaps(Call& call) {
  const Dims& scores = call.dims(1, 3);
  const std::int64_t most = !call.has(2)                ? 0
                            : call.values(2) != nullptr ? call.scalar(2)
                                                        : scores[2];
  call.bounded_out(0, {times(times(scores[0], scores[1]), std::min(most, scores[2])), 3},
                   DType::Int64, 0);
  call.emit(Op::Select, Function::Max, {0, 1});
}

void normalize_strings(Call& call) {
  call.bounded_out(0, call.dims(0, 1), DType::String, call.dims(0).size() - 1);
  call.emit(Op::Select);
}

void remove_padding(Call& call) {
  const Dims& in = call.dims(0, 3);
  call.bounded_out(0, {times(in[0], in[1]), in[2]}, call.dtype(0), 0);
  call.out(1, {in[0], in[1]}, DType::Int32);
  call.out(2, {in[0] + 1}, DType::Int32);
  call.out(3, {1}, DType::Int32);
  call.emit(Op::Gather);
}

void restore_padding(Call& call) {
  call.out(call.dims(1, 2) + Dims{call.dim(0, -1)});
  call.emit(Op::Copy, Function::Pad, {0, 1});
}

constexpr auto indexing_table = std::to_array<Rule>({
    {"Gather", gather},
    {"ms:GatherBlockQuantized", gather_quantized},
    {"GatherElements", gather_elements},
    {"GatherND ms:GatherND", gather_nd},
    {"ml:ArrayFeatureExtractor", extract_features},
    {"Scatter ScatterElements ScatterND TensorScatter", scatter},
    {"OneHot", one_hot},
    {"TopK", top_k},
    {"NonZero", non_zero},
    {"Compress", compress},
    {"Unique", unique},
    {"NonMaxSuppression", suppress_overlaps},
    {"StringNormalizer", normalize_strings},
    {"ms:RemovePadding", remove_padding},
    {"ms:RestorePadding", restore_padding},
});

}  // namespace

std::span<const Rule> indexing_rules() { return indexing_table; }

}  // namespace ridgeline::onnx
