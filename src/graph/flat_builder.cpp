#include "ridgeline/graph/flat_builder.hpp"

#include <algorithm>
#include <map>
#include <ranges>

namespace ridgeline {
namespace {

// Positions beyond this are not positions, and adding two of them cannot overflow.
constexpr std::int64_t farthest_position = std::int64_t{1} << 40;

// What is left of an unused weight this small is a shape or a scale factor.
constexpr Count smallest_buffer_bytes = 1024;

Count values_of(const Tensor& tensor) {
  return tensor.values ? tensor.values : fixed_elements(tensor);
}

bool carries_masks(Op op) {
  return op == Op::Elementwise || op == Op::View || op == Op::Copy || op == Op::Cast ||
         op == Op::Scatter;
}

// The float type that most activation bytes have.
DType main_float_type(const Graph& graph) {
  std::map<DType, double> elements{{DType::Fp32, 0}};
  for (const Tensor& tensor : graph.tensors) {
    if (tensor.kind <= Kind::Activation && is_float(tensor.format.dtype)) {
      elements[tensor.format.dtype] += fixed_elements(tensor).real();
    }
  }
  return std::ranges::max_element(elements, {}, [](const auto& entry) { return entry.second; })
      ->first;
}

}  // namespace

Op product_op(const Tensor& left, const Tensor& right) {
  const auto is_matrix = [](const Tensor& tensor) {
    const auto long_axes =
        std::ranges::count_if(tensor.shape, [](const Dim& dim) { return dim.size > 1; });
    return tensor.is_stored() && (long_axes <= 2 || values_of(tensor) < fixed_elements(tensor));
  };
  return is_matrix(left) || is_matrix(right) ? Op::Linear : Op::MatMul;
}

FlatBuilder::FlatBuilder(std::string source) { graph_.info.source = std::move(source); }

std::uint32_t FlatBuilder::add_source(std::string name, std::string type) {
  graph_.sources.push_back({std::move(name), std::move(type)});
  return static_cast<std::uint32_t>(graph_.sources.size() - 1);
}

void FlatBuilder::set_ramp(TensorId id, std::int64_t start) {
  if (start < -farthest_position || start > farthest_position) return;
  const Shape& shape = graph_.tensors[id].shape;
  int axis = -1;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (shape[i].size == 1) continue;
    if (axis >= 0) return;
    axis = static_cast<int>(shape.size() - 1 - i);
  }
  store_ramp(id, {start, axis});
}

void FlatBuilder::store_ramp(TensorId id, const Ramp& ramp) {
  ramps_.resize(graph_.tensors.size());
  ramps_[id] = ramp;
}

// |query - key| compared with a number is a band.
void FlatBuilder::follow_distances(const Node& node, const Ramp& a, const Ramp& b) {
  const TensorId out = node.outputs[0];
  const bool strict = node.function == Function::Less;
  if (node.function == Function::Abs) {
    store_ramp(out, {a.start, 0, Ramp::Form::Distance});
  } else if (node.op == Op::Cast || node.function == Function::Expand ||
             node.function == Function::Reshape) {
    store_ramp(out, a);
  } else if (strict || node.function == Function::LessEqual) {
    const bool within = a.form == Ramp::Form::Distance;
    const Ramp& distance = within ? a : b;
    const Ramp& limit = within ? b : a;
    if (distance.form != Ramp::Form::Distance || limit.axis >= 0) return;
    const std::int64_t reach = limit.start - (strict == within ? 1 : 0);
    add_diagonal(out, reach - distance.start);
    add_diagonal(out, -reach - 1 - distance.start);
  }
}

void FlatBuilder::add_diagonal(TensorId id, std::int64_t diagonal) {
  diagonal = std::clamp(diagonal, -farthest_position, farthest_position);
  auto& known = graph_.tensors[id].diagonals;
  known = {std::min(diagonal, known ? known->low : diagonal),
           std::max(diagonal, known ? known->high : diagonal)};
}

void FlatBuilder::follow_positions(const Node& node) {
  if (node.inputs.empty() || node.outputs.empty() || !carries_masks(node.op)) return;
  const TensorId out = node.outputs[0];
  for (const TensorId id : node.inputs) {
    if (const auto diagonals = graph_.tensors[id].diagonals) {
      add_diagonal(out, diagonals->low);
      add_diagonal(out, diagonals->high);
    }
  }
  const auto a = ramp_of(node.inputs[0]);
  const auto b = ramp_of(node.inputs.back());
  if (!a || !b || ramp_of(out)) return;
  if (a->form != Ramp::Form::Plain || b->form != Ramp::Form::Plain) {
    follow_distances(node, *a, *b);
  } else if (node.function == Function::Sub && a->axis >= 0 && a->axis + b->axis == 1 &&
             b->axis >= 0) {
    // The sign is dropped, since only the magnitude is followed further.
    const std::int64_t start = a->axis == 0 ? a->start - b->start : b->start - a->start;
    store_ramp(out, {start, 0, Ramp::Form::Difference});
  } else if (node.function == Function::Expand) {
    store_ramp(out, *a);
  } else if (node.op == Op::Cast || node.function == Function::Reshape ||
             node.function == Function::Transpose) {
    set_ramp(out, a->start);
  } else if (node.function == Function::Add && (a->axis < 0 || b->axis < 0)) {
    set_ramp(out, a->start + b->start);
  } else if (node.function == Function::Sub && b->axis < 0) {
    set_ramp(out, a->start - b->start);
  } else if (node.function == Function::Less || node.function == Function::LessEqual) {
    const bool strict = node.function == Function::Less;
    const auto is_query = [](const Ramp& ramp) { return ramp.axis == 1 || ramp.axis < 0; };
    if (a->axis == 0 && is_query(*b)) add_diagonal(out, b->start - a->start - (strict ? 1 : 0));
    if (b->axis == 0 && is_query(*a)) add_diagonal(out, a->start - b->start - (strict ? 0 : 1));
  }
}

void FlatBuilder::fold(Node& node) {
  TensorId largest = no_tensor;
  Count values;
  Count scale_bytes;
  for (const TensorId id : node.inputs) {
    const Tensor& input = graph_.tensors[id];
    if (!input.is_stored()) continue;
    if (node.op == Op::Dequantize && id != node.inputs[0]) {
      scale_bytes += packed_bytes(values_of(input), input.format.dtype);
      continue;
    }
    values += values_of(input);
    const bool outranks = largest == no_tensor || input.kind < graph_.tensors[largest].kind ||
                          (input.kind == graph_.tensors[largest].kind &&
                           values_of(input) > values_of(graph_.tensors[largest]));
    if (outranks) largest = id;
  }
  for (const TensorId id : node.outputs) {
    Tensor& result = graph_.tensors[id];
    result.kind = Kind::Constant;
    if (largest == no_tensor) continue;
    const Tensor& weight = graph_.tensors[largest];
    // Quantising a float weight ahead of time leaves the narrow form to be read.
    if (node.op != Op::Quantize) result.format = weight.format;
    result.format.lump_bytes += scale_bytes;
    result.kind = weight.kind;
    result.view_of = graph_.storage_of(largest);
    result.values = min(values, fixed_elements(result));
  }
  node.op = Op::Constant;
}

void FlatBuilder::add(Node node) {
  follow_positions(node);
  const bool foldable =
      !is_contraction(node.op) && node.op != Op::Opaque && node.get<Cost>() == nullptr;
  const auto is_static = [&](TensorId id) { return graph_.tensors[id].is_static(); };
  if (node.op == Op::Constant ||
      (foldable && !node.inputs.empty() && std::ranges::all_of(node.inputs, is_static))) {
    fold(node);
  } else if (node.op == Op::View && !node.inputs.empty()) {
    for (const TensorId id : node.outputs)
      graph_.tensors[id].view_of = graph_.storage_of(node.inputs[0]);
  }
  graph_.nodes.push_back(std::move(node));
}

Graph FlatBuilder::finish() {
  std::vector<bool> used(graph_.tensors.size());
  for (const Node& node : std::views::reverse(graph_.nodes)) {
    if (node.op == Op::Constant &&
        std::ranges::none_of(node.outputs, [&](TensorId id) { return used[id]; }))
      continue;
    for (const TensorId id : node.inputs) used[id] = used[graph_.storage_of(id)] = true;
  }
  for (TensorId id = 0; id < graph_.tensors.size(); ++id) {
    Tensor& tensor = graph_.tensors[id];
    if (used[id] || !tensor.is_stored() || tensor.view_of != no_tensor) continue;
    const bool small =
        packed_bytes(fixed_elements(tensor), tensor.format.dtype) < smallest_buffer_bytes;
    tensor.kind = small ? Kind::Constant : Kind::Buffer;
  }
  graph_.info.dtype = main_float_type(graph_);
  graph_.blocks = {{.end = static_cast<NodeId>(graph_.nodes.size())}};
  graph_.layers = {{}};
  return std::move(graph_);
}

}  // namespace ridgeline
