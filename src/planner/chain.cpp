// Cuts are chosen on the lifted graph and priced on the file's own, whose tensors are what crosses.
#include "ridgeline/planner/chain.hpp"

#include <algorithm>
#include <filesystem>
#include <unordered_map>

#include "ridgeline/core/file.hpp"
#include "ridgeline/core/format.hpp"
#include "ridgeline/core/limits.hpp"
#include "ridgeline/graph/cost.hpp"
#include "ridgeline/graph/unroll.hpp"
#include "ridgeline/onnx/proto.hpp"
#include "ridgeline/planner/order.hpp"
#include "ridgeline/planner/support.hpp"

namespace ridgeline {
namespace {

constexpr std::size_t unplaced = SIZE_MAX;

class NameMaker {
 public:
  std::string operator()(const std::string& wanted) {
    std::string name = wanted;
    while (!uses_.emplace(name, 1).second) name = fmt::format("{}#{}", wanted, ++uses_[wanted]);
    return name;
  }

 private:
  std::unordered_map<std::string, int> uses_;
};

// Whether a tensor is made while the model runs, and so must be handed from node to node.
bool is_carried(const Tensor& tensor) { return !tensor.is_static(); }

// A place for every source node: that of its lifted node, or earlier if a node there needs it.
// Folded nodes go with their first reader.
std::vector<std::size_t> place_sources(const Chain& chain, const std::vector<std::size_t>& place,
                                       Gaps& gaps) {
  const Graph& file = chain.source_graph;
  std::vector<std::size_t> places(file.sources.size(), unplaced);
  for (NodeId id = 0; id < chain.graph.nodes.size(); ++id) {
    for (const std::uint32_t source : chain.graph.nodes[id].sources) {
      if (places[source] != unplaced) gaps.join(places[source], place[id]);
      places[source] = std::min(places[source], place[id]);
    }
  }
  std::vector<std::size_t> needed(file.tensors.size(), unplaced);
  for (std::size_t end = file.nodes.size(), begin = end; end > 0; end = begin) {
    const std::uint32_t source = file.nodes[end - 1].sources[0];
    while (begin > 0 && file.nodes[begin - 1].sources[0] == source) --begin;
    const auto parts = std::span(file.nodes).subspan(begin, end - begin);
    for (const Node& part : parts) {
      for (const TensorId id : part.outputs) places[source] = std::min(places[source], needed[id]);
    }
    for (const Node& part : parts) {
      for (const TensorId id : part.inputs) needed[id] = std::min(needed[id], places[source]);
    }
  }
  // What is left gives an output or nothing, or only a shape: it follows what it reads.
  std::vector<std::size_t> made(file.tensors.size());
  for (const Node& node : file.nodes) {
    std::size_t& at = places[node.sources[0]];
    if (at == unplaced) {
      at = 0;
      for (const TensorId id : node.inputs) at = std::max(at, made[id]);
    }
    for (const TensorId id : node.outputs) made[id] = at;
  }
  std::ranges::replace(places, unplaced, 0);
  return places;
}

// Where each tensor of the file is written and last read.
struct Span {
  std::size_t first = unplaced;
  std::size_t last = 0;
};

template <typename PlaceOf>
std::vector<Span> tensor_spans(const Graph& file, const PlaceOf& place_of) {
  std::vector<Span> spans(file.tensors.size());
  for (const Node& node : file.nodes) {
    if (node.op == Op::Constant) continue;
    for (const TensorId id : node.outputs)
      spans[id].first = std::min(spans[id].first, place_of(node));
    for (const TensorId id : node.inputs) spans[id].last = std::max(spans[id].last, place_of(node));
  }
  return spans;
}

// Where data decides a tensor's size, its readers stay with it. So do those of its shape, which is
// folded for its cost but taken when the model runs.
void join_measured_sizes(Gaps& gaps, const Graph& file, const std::vector<std::size_t>& places) {
  std::vector<std::size_t> origin(file.tensors.size(), unplaced);
  for (const Node& node : file.nodes) {
    const std::size_t place = places[node.sources[0]];
    std::size_t first = unplaced;
    for (const TensorId id : node.inputs) first = std::min(first, origin[id]);
    if (first != unplaced) gaps.join(first, place);
    for (const TensorId id : node.outputs) {
      if (node.op == Op::Constant) origin[id] = first;
      if (node.op != Op::Constant && file.tensors[id].bounded) origin[id] = place;
    }
  }
}

// A cut cannot carry a sequence, a size that depends on data, or the float side of Q or DQ.
void join_file_groups(Gaps& gaps, const Graph& file, const std::vector<std::size_t>& places) {
  const auto place_of = [&](const Node& node) { return places[node.sources[0]]; };
  const auto spans = tensor_spans(file, place_of);
  const Flow flow(file);
  for (TensorId id = 0; id < spans.size(); ++id) {
    const Tensor& tensor = file.tensors[id];
    if (spans[id].first >= spans[id].last || !is_carried(tensor)) continue;
    if ((file.is_flat() && !tensor.listed) || flow.is(flow.producer(id), Op::Dequantize) ||
        flow.is(flow.sole_consumer(id), Op::Quantize))
      gaps.join(spans[id].first, spans[id].last);
  }
  join_measured_sizes(gaps, file, places);
}

// A layer whose nodes have all moved to an earlier one would leave nothing to build.
void join_emptied_layers(Gaps& gaps, const std::vector<std::size_t>& places) {
  const auto runs = gaps.runs();
  std::vector<bool> held(runs.back() + 1);
  for (const std::size_t at : places) held[runs[at]] = true;
  for (std::size_t at = 1; at < runs.size(); ++at) {
    if (!held[runs[at]]) gaps.join(at - 1, at);
  }
}

std::vector<std::string> tensor_names(const Chain& chain) {
  const Graph& file = chain.source_graph;
  std::vector<std::string> names;
  for (const Tensor& tensor : file.tensors) names.push_back(tensor.name);
  for (const Node& node : file.nodes) {
    for (const TensorId id : node.outputs) {
      if (names[id].empty()) names[id] = file.sources[node.sources[0]].name + "/output";
    }
  }
  NameMaker unique;
  for (const bool listed : {true, false}) {  // The file's own names stay as they are.
    for (TensorId id = 0; id < names.size(); ++id) {
      if (file.tensors[id].listed == listed && is_carried(file.tensors[id]))
        names[id] = unique(names[id].empty() ? "input" : names[id]);
    }
  }
  return names;
}

void list_crossings(Chain& chain, const std::vector<std::size_t>& layer_of_source) {
  const Graph& file = chain.source_graph;
  const auto layer_of = [&](const Node& node) { return layer_of_source[node.sources[0]]; };
  const auto spans = tensor_spans(file, layer_of);
  const auto names = tensor_names(chain);
  std::vector<bool> enters(spans.size());
  std::vector<bool> leaves(spans.size());
  for (const TensorId id : file.inputs) {
    enters[id] = true;
    auto& dims = chain.record.shapes.emplace_back(names[id], std::vector<Count>()).second;
    for (const Dim& dim : file.tensors[id].shape) dims.push_back(chain.step[dim]);
    if (is_carried(file.tensors[id]))
      chain.inputs.push_back({names[id], bytes(file.tensors[id], chain.step)});
  }
  for (const TensorId id : file.outputs) {
    leaves[id] = true;
    chain.record.outputs.push_back(names[id]);
  }
  std::vector<Count> ends(chain.layers.size());
  for (TensorId id = 0; id < spans.size(); ++id) {
    const auto [first, last] = spans[id];
    if (first == unplaced || !is_carried(file.tensors[id]) || (first >= last && !leaves[id]))
      continue;
    const Count size = bytes(file.tensors[id], chain.step);
    chain.layers[first].writes.push_back({names[id], size});
    if (first >= last) continue;
    chain.layers[first].output_bytes += size;
    ends[last] += size;
  }
  Count alive;
  for (std::size_t i = 0; i < ends.size(); ++i)
    chain.layers[i].output_bytes = alive = alive - ends[i] + chain.layers[i].output_bytes;

  std::vector<std::size_t> listed_in(spans.size(), unplaced);
  for (std::size_t i = 0; i < chain.groups.size(); ++i) {
    for (const NodeId reader : chain.groups[i].source) {
      for (const TensorId id : file.nodes[reader].inputs) {
        const bool crosses = enters[id] || (spans[id].first < i && is_carried(file.tensors[id]));
        if (crosses && file.nodes[reader].op != Op::Constant &&
            std::exchange(listed_in[id], i) != i)
          chain.layers[i].reads.push_back(names[id]);
      }
    }
  }
}

// Where an op of PyTorch's became several nodes, one has its name and the others are "name@Type".
std::string op_name(const std::string& node, const CostLayer& layer) {
  const std::string op = node.substr(0, node.rfind('@'));
  return std::ranges::count(layer.nodes, op) > 0 ? op : node;
}

// A layer is named after the node that does most of its work.
void name_layers(Chain& chain, const Scene& scene,
                 const std::vector<std::size_t>& layer_of_source) {
  const auto names = unique_node_names(chain.source_graph);
  for (std::size_t source = 0; source < names.size(); ++source)
    chain.layers[layer_of_source[source]].nodes.push_back(names[source]);
  NameMaker unique;
  for (std::size_t i = 0; i < chain.groups.size(); ++i) {
    const Node& main = scene.node(std::ranges::max(chain.groups[i].lifted, {}, [&](NodeId id) {
      return std::pair(scene.cost_of(id).flops, scene.cost_of(id).bytes());
    }));
    const auto source = std::ranges::max_element(
        main.sources, {}, [&](std::uint32_t id) { return chain.graph.sources[id].bytes; });
    chain.layers[i].name =
        unique(source == main.sources.end() ? main.name : op_name(names[*source], chain.layers[i]));
    const DType dtype = compute_dtype(chain.graph, main);
    chain.layers[i].precision =
        is_float(dtype) || dtype == DType::Int8 ? dtype : chain.graph.info.dtype;
  }
}

// The reader counts uncosted nodes within the bodies of branches and loops too, but not by body.
void note_batches_and_gaps(Chain& chain) {
  const Graph& file = chain.source_graph;
  const bool bodies_have_gaps =
      file.info.uncovered_nodes > std::ranges::count(file.nodes, Op::Opaque, &Node::op);
  for (std::size_t i = 0; i < chain.groups.size(); ++i) {
    CostLayer& layer = chain.layers[i];
    for (const NodeId id : chain.groups[i].source) {
      const Node& node = file.nodes[id];
      if (node.op == Op::Opaque || (node.op == Op::Control && bodies_have_gaps))
        layer.uncosted_nodes += 1;
      if (!layer.batch && node.op != Op::Constant && !node.outputs.empty())
        layer.batch = dla_batch(file.tensors[node.outputs[0]].shape, chain.step);
    }
  }
}

// The graph has every size bound, so this asks the file. One that is not on disk cannot be built.
void record_dynamic_inputs(ModelRecord& record) {
  if (record.source != "onnx" || !is_file(record.path)) return;
  const MappedFile file(record.path, true);
  const onnx::ModelProto model = onnx::parse_model(file.bytes());
  const auto is_open = [](const onnx::DeclaredDim& dim) { return dim.size < 0; };
  for (const onnx::ValueInfo& input : model.graph.inputs) {
    if (!input.dims || std::ranges::any_of(*input.dims, is_open))
      record.dynamic_inputs.emplace_back(input.name);
  }
}

void record_hints(ModelRecord& record, const WorkloadProfile& profile, const Scene& scene) {
  const auto advises = [&](Advice advice) {
    return std::ranges::count(profile.hints, advice, &Hint::advice) > 0;
  };
  const Count batch = record.batch();
  const bool batched = std::ranges::all_of(record.shapes, [&](const auto& input) {
    return !input.second.empty() && input.second[0] == batch;
  });
  record.step_flops = scene.total().flops;
  record.independent_towers = advises(Advice::RunSideBySide);
  record.splits_into_batches =
      (scene.graph().is_flat() ? batched && batch > 1 : scene.step()[Symbol::Sequences] > 1) &&
      !advises(Advice::LargerBatch);
}

}  // namespace

std::vector<std::string> unique_node_names(const Graph& graph) {
  std::vector<std::string> names;
  NameMaker unique;
  for (const SourceNode& source : graph.sources) names.push_back(unique(source.name));
  return names;
}

Chain make_chain(Model model) {
  limits::placed_config_layers.check(model.graph.layers.size(), model.graph.info.name);
  if (model.hash.empty()) {
    throw Error("the model was not loaded for placement", "set Query::for_placement");
  }
  Chain chain{.graph = model.graph.is_flat() ? std::move(model.graph) : unroll(model.graph),
              .step = model.step};
  chain.source_graph = model.source_graph ? *std::move(model.source_graph) : chain.graph;
  const ModelInfo& info = chain.graph.info;
  chain.record = {.name = info.name,
                  .path = model.path.empty() ? "" : std::filesystem::absolute(model.path).string(),
                  .source = info.source,
                  .hash = model.hash,
                  .retyped_by = info.source == "onnx" ? model.retyped_by : ""};
  if (!chain.record.retyped_by.empty()) {
    chain.graph.info.warnings.push_back(
        fmt::format("{} describes another model than the file, so the plan cannot be built; "
                    "--precision sets the type that a device runs in",
                    model.retyped_by));
  }
  if (chain.graph.nodes.empty())
    throw Error(info.name + " computes nothing from its inputs", "give a model with work to place");

  const Scene scene(chain.graph, chain.step);
  const WorkloadProfile profile = recognize(chain.graph, chain.step);
  const std::vector<NodeId> order = placement_order(scene);
  std::vector<std::size_t> place(order.size());
  for (std::size_t at = 0; at < place.size(); ++at) place[order[at]] = at;
  Gaps gaps(place.size());
  join_lifted_groups(gaps, scene, order, place, profile.patterns);
  // A config has nodes that do nothing in this step, such as a tower with no image.
  for (std::size_t at = 1; !chain.graph.is_flat() && at < place.size(); ++at) {
    if (scene.cost_of(order[at]) == Cost{}) gaps.join(at - 1, at);
  }
  std::vector<std::size_t> sources = place_sources(chain, place, gaps);
  join_file_groups(gaps, chain.source_graph, sources);
  join_emptied_layers(gaps, sources);

  const auto runs = gaps.runs();
  chain.groups.resize(runs.back() + 1);
  chain.layers.resize(chain.groups.size());
  for (std::size_t at = 0; at < runs.size(); ++at)
    chain.groups[runs[at]].lifted.push_back(order[at]);
  for (std::size_t& at : sources) at = runs[at];
  for (NodeId id = 0; id < chain.source_graph.nodes.size(); ++id)
    chain.groups[sources[chain.source_graph.nodes[id].sources[0]]].source.push_back(id);
  name_layers(chain, scene, sources);
  list_crossings(chain, sources);
  note_batches_and_gaps(chain);
  record_dynamic_inputs(chain.record);
  record_hints(chain.record, profile, scene);
  return chain;
}

}  // namespace ridgeline
