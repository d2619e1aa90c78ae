#include "ridgeline/recognition/scene.hpp"

#include <algorithm>

#include "ridgeline/core/format.hpp"
#include "ridgeline/graph/cost.hpp"
#include "ridgeline/timing/fusion.hpp"

namespace ridgeline {
namespace {

Lineage modality_of(const Scene& scene, TensorId input) {
  const Tensor& tensor = scene.tensor(input);
  if (tensor.kind != Kind::Input) return 0;
  if (image_layout(scene, input)) return Image;
  if (!is_float(tensor.format.dtype)) return tensor.format.dtype == DType::Bool ? 0 : Ids;
  const NodeId reader = first_weighted_reader(scene, input);
  if (scene.is(reader, Op::Embedding)) return Ids;
  const bool convolved = scene.is(reader, Op::Conv) || scene.is(reader, Op::Recurrent);
  return convolved || tensor.shape.size() > 2 ? Signal : Features;
}

bool mixes_sequence(const Node& node) {
  const auto* kernel = node.get<Kernel>();
  if (node.op == Op::Conv) return kernel == nullptr || kernel->size > 1 || kernel->rank > 1;
  return node.op == Op::Attention || node.op == Op::Recurrent || node.op == Op::Scan;
}

}  // namespace

NodeId first_weighted_reader(const Flow& flow, TensorId input) {
  std::vector<TensorId> reached{input};
  for (std::size_t i = 0; i < reached.size() && i < 64; ++i) {
    for (const NodeId reader : flow.consumers(reached[i])) {
      const Node& node = flow.node(reader);
      if (is_contraction(node.op) || node.op == Op::Embedding) return reader;
      if (!node.outputs.empty() && reached.size() < 64) reached.push_back(node.outputs[0]);
    }
  }
  return no_node;
}

std::optional<ImageLayout> image_layout(const Scene& scene, TensorId input) {
  const Tensor& tensor = scene.tensor(input);
  if (!is_float(tensor.format.dtype) && tensor.format.dtype != DType::Int8) return std::nullopt;
  const NodeId reader = first_weighted_reader(scene, input);
  const Kernel* kernel = reader == no_node ? nullptr : scene.node(reader).get<Kernel>();
  const bool convolved = kernel != nullptr && kernel->rank >= 2;
  const std::size_t rank = tensor.shape.size();
  const auto size = [&](std::size_t from_end) { return tensor.shape[rank - from_end].size; };
  if (rank == 2 && convolved && kernel->rank == 3 && kernel->size == kernel->stride) {
    return ImageLayout{3, kernel->size, kernel->size};  // Patches that were flattened beforehand.
  }
  if (rank < 3 || rank > 6 || (kernel != nullptr && !convolved)) return std::nullopt;
  std::optional<ImageLayout> layout = ImageLayout{size(3), size(2), size(1)};
  if (size(1) <= 4 && size(3) > 4) {
    layout = {size(1), size(3), size(2)};
  } else if (rank >= 5 && size(3) != 3 && size(4) <= 4) {
    layout->channels = size(4);
  }
  const Count side = min(layout->height, layout->width);
  const bool colour = layout->channels == 3 && side >= 8 && (rank > 3 || convolved);
  const bool other =
      rank > 3 && side >= (layout->channels <= 4 ? 8 : 32) && (convolved || layout->channels == 1);
  return colour || other ? layout : std::nullopt;
}

std::string describe(Lineage lineage) {
  constexpr std::array names{"image", "ids", "signal", "features"};
  std::vector<std::string_view> parts;
  for (std::size_t bit = 0; bit < names.size(); ++bit) {
    if ((lineage >> bit & 1U) != 0) parts.emplace_back(names[bit]);
  }
  return join(parts, " + ");
}

Scene::Scene(const Graph& graph, const Step& step)
    : Flow(graph),
      step_(step),
      hosts_(fused_into(*this)),
      lineages_(graph.tensors.size()),
      depths_(graph.tensors.size()),
      mixed_later_(graph.tensors.size()),
      multiplied_later_(multiplied_later(graph)) {
  costs_.reserve(size());
  for (const Node& each : graph.nodes) total_.add(costs_.emplace_back(cost(graph, each, step)));
  has_cache_ = std::ranges::any_of(graph.tensors, &Tensor::is_carried);
  trace_lineages();
  for (NodeId id = size(); id-- > 0;) {
    const Node& reader = node(id);
    const bool mixed =
        mixes_sequence(reader) ||
        std::ranges::any_of(reader.outputs, [&](TensorId out) { return mixed_later_[out]; });
    for (const TensorId input : reader.inputs) {
      if (mixed) mixed_later_[input] = true;
      if (reader.op != Op::Embedding || !tensor(input).is_stored() ||
          tensor(input).shape.size() != 2)
        continue;
      tables_.insert(graph.storage_of(input));
      table_rows_.insert(tensor(input).shape[0].size);
    }
  }
}

void Scene::trace_lineages() {
  const Graph& graph = graph_;
  for (const TensorId id : graph.inputs) lineages_[id] = modality_of(*this, id);
  // Integers count as ids only from where they are looked up; until then they may be masks or
  // sizes.
  std::vector<bool> raw_ids(graph.tensors.size());
  for (const TensorId id : graph.inputs) raw_ids[id] = lineages_[id] == Ids;
  for (NodeId id = 0; id < size(); ++id) {
    Lineage lineage = 0;
    std::uint32_t depth = 0;
    bool raw = false;
    for (const TensorId input : data_inputs(id)) {
      const bool counts = !raw_ids[input] || node(id).op == Op::Embedding;
      raw |= !counts;
      if (counts) lineage |= raw_ids[input] ? Lineage{Ids} : lineages_[input];
      depth = std::max(depth, depths_[input]);
    }
    modalities_ |= lineage;
    for (const TensorId output : node(id).outputs) {
      raw_ids[output] = raw && lineage == 0;
      lineages_[output] = lineage;
      depths_[output] = depth + (is_contraction(node(id).op) ? 1 : 0);
    }
  }
  for (const TensorId id : graph.inputs) {
    if (raw_ids[id]) lineages_[id] = 0;
  }
}

std::vector<TensorId> Scene::data_inputs(NodeId id) const {
  std::vector<TensorId> data;
  const Node& reader = node(id);
  for (std::size_t i = 0; i < reader.inputs.size() && !reader.auxiliary; ++i) {
    if (tensor(reader.inputs[i]).is_transient() && !is_side_input(graph(), reader, i))
      data.push_back(reader.inputs[i]);
  }
  return data;
}

bool Scene::looks_up_inputs(NodeId id) const {
  if (!is(id, Op::Embedding) || ((*this)[id].lineage() & Ids) == 0) return false;
  return std::ranges::none_of(node(id).inputs, [&](TensorId input) {
    return is_integer(tensor(input).format.dtype) && depths_[input] > 0;
  });
}

std::vector<Count> Scene::shape_of(TensorId id) const {
  std::vector<Count> sizes;
  for (const Dim& dim : tensor(id).shape) sizes.push_back(step_[dim]);
  return sizes;
}

TensorId Scene::weight_of(NodeId id) const {
  TensorId largest = no_tensor;
  for (const TensorId input : node(id).inputs) {
    if (tensor(input).is_stored() &&
        (largest == no_tensor || elements_of(input) > elements_of(largest)))
      largest = input;
  }
  return largest;
}

bool NodeView::is(Op op, Function function) const { return scene_->is(id_, op, function); }
const Node& NodeView::node() const { return scene_->node(id_); }
const Cost& NodeView::cost() const { return scene_->cost_of(id_); }
Lineage NodeView::lineage() const {
  return node().outputs.empty() ? 0 : scene_->lineage_of(node().outputs[0]);
}

std::vector<Count> NodeView::shape() const {
  return node().outputs.empty() ? std::vector<Count>{} : scene_->shape_of(node().outputs[0]);
}

Count NodeView::width() const {
  if (node().outputs.empty()) return 1;
  const Shape& dims = scene_->tensor(node().outputs[0]).shape;
  return dims.empty() ? 1 : scene_->step()[dims.back()];
}

Count NodeView::result_bytes() const {
  return node().outputs.empty() ? 0 : bytes(scene_->tensor(node().outputs[0]), scene_->step());
}

Count NodeView::unfused_extra_bytes() const {
  Count apart;
  for (const std::uint32_t source : node().sources) apart += scene_->graph().sources[source].bytes;
  return node().sources.size() < 2 ? 0 : apart - min(apart, cost().bytes());
}

std::vector<NodeView> NodeView::sources() const {
  std::vector<NodeView> found;
  if (!*this) return found;
  for (const TensorId input : scene_->data_inputs(id_))
    found.emplace_back(*scene_, scene_->source(input));
  return found;
}

NodeView NodeView::source() const {
  const TensorId input = scene_->data_input(id_);
  return {*scene_, input == no_tensor ? no_node : scene_->source(input)};
}

NodeView NodeView::source(Op op) const {
  for (const NodeView& candidate : sources()) {
    if (candidate.is(op)) return candidate;
  }
  return {*scene_, no_node};
}

std::vector<NodeView> NodeView::readers() const {
  constexpr std::size_t most_views = 256;
  std::vector<NodeView> found;
  std::vector<TensorId> forms = *this ? node().outputs : IdList{};
  for (std::size_t i = 0; i < forms.size() && i < most_views; ++i) {
    for (const NodeId reader : scene_->consumers(forms[i])) {
      const auto& outputs = scene_->node(reader).outputs;
      if (scene_->is_transparent(reader)) {
        forms.insert(forms.end(), outputs.begin(), outputs.end());
      } else if (reader != id_ && (found.empty() || found.back().id() != reader)) {
        found.emplace_back(*scene_, reader);
      }
    }
  }
  return found;
}

NodeView NodeView::sink() const {
  const auto all = readers();
  const bool one = !all.empty() && std::ranges::count(all, all[0]) == std::ssize(all);
  return {*scene_, one ? all[0].id() : no_node};
}

}  // namespace ridgeline
