#include "ridgeline/planner/order.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "ridgeline/graph/topological.hpp"

namespace ridgeline {
namespace {

// Nodes that descend from the same inputs share a number, in order of first appearance. Those that
// descend from none (masks, tables) have the highest, and so wait until something needs them.
std::vector<std::size_t> tower_numbers(const Scene& scene) {
  const Graph& graph = scene.graph();
  std::vector<std::uint64_t> origins(graph.tensors.size());
  for (std::size_t i = 0; i < graph.inputs.size(); ++i)
    origins[graph.inputs[i]] = std::uint64_t{1} << (i % 64);
  std::unordered_map<std::uint64_t, std::size_t> numbers{{0, SIZE_MAX}};
  std::vector<std::size_t> towers;
  for (NodeId id = 0; id < scene.size(); ++id) {
    std::uint64_t origin = 0;
    for (const TensorId input : scene.data_inputs(id)) origin |= origins[input];
    for (const TensorId output : scene.node(id).outputs) origins[output] = origin;
    towers.push_back(numbers.emplace(origin, numbers.size()).first->second);
  }
  return towers;
}

// Whether runtimes fold `reader` into the kernel of the node before it, which `head` began.
bool folds_into(const Node& head, const Node& reader) {
  const bool convolves = head.op == Op::Conv || head.op == Op::ConvTranspose;
  const bool normalises = reader.function == Function::BatchNorm;
  if (reader.op == Op::Quantize || head.op == Op::Dequantize) return true;
  if (head.function == Function::Pad) return reader.op == Op::Conv || reader.op == Op::Pool;
  if (convolves && reader.op == Op::Elementwise) return reader.function == Function::Add;
  if (is_contraction(head.op)) return reader.op == Op::Activation || normalises;
  return reader.op == Op::Activation && (head.op == Op::Elementwise || head.op == Op::Norm);
}

}  // namespace

NodeOrder placement_order(const Scene& scene) {
  const auto towers = tower_numbers(scene);
  std::vector<NodeId> wanted(scene.size());
  std::iota(wanted.begin(), wanted.end(), 0);
  std::ranges::stable_sort(wanted, {}, [&](NodeId id) { return towers[id]; });
  std::vector<std::uint32_t> rank(wanted.size());
  for (std::uint32_t i = 0; i < wanted.size(); ++i) rank[wanted[i]] = i;
  const auto needs = [&](std::uint32_t i) {
    std::vector<std::uint32_t> earlier;
    for (const TensorId input : scene.node(wanted[i]).inputs) {
      if (scene.producer(input) != no_node) earlier.push_back(rank[scene.producer(input)]);
    }
    return earlier;
  };
  NodeOrder order{.fused = std::vector<bool>(wanted.size())};
  NodeId head = no_node;
  for (const std::uint32_t i : topological_order(wanted.size(), needs, [](std::uint32_t) {})) {
    const NodeId id = wanted[i];
    if (head != no_node) {
      const Node& last = scene.node(order.nodes.back());
      order.fused[id] = last.outputs.size() == 1 && scene.sole_consumer(last.outputs[0]) == id &&
                        folds_into(scene.node(head), scene.node(id));
    }
    if (!order.fused[id] || is_contraction(scene.node(id).op) || scene.is(head, Op::Dequantize))
      head = id;
    order.nodes.push_back(id);
  }
  return order;
}

std::vector<std::uint32_t> Gaps::runs() const {
  std::vector<std::uint32_t> numbers;
  std::size_t reach = 0;
  std::uint32_t run = 0;
  for (std::size_t i = 0; i < reach_.size(); ++i) {
    if (i > reach) ++run;
    numbers.push_back(run);
    reach = std::max({reach, reach_[i], i});
  }
  return numbers;
}

void join_lifted_groups(Gaps& gaps, const Scene& scene, const NodeOrder& order,
                        const std::vector<std::size_t>& place,
                        const std::vector<Finding>& findings) {
  const Graph& graph = scene.graph();
  std::vector<std::size_t> first_use(graph.tensors.size(), SIZE_MAX);
  std::size_t latent = 0;  // Where a cache was last written by something other than attention.
  bool works = false;      // Whether any node so far is more than a view.
  for (std::size_t at = 0; at < order.nodes.size(); ++at) {
    const Node& node = scene.node(order.nodes[at]);
    const bool prepares = at > 0 && node.auxiliary && scene.node(order.nodes[at - 1]).auxiliary;
    if (at > 0 && (order.fused[order.nodes[at]] || node.op == Op::View || !works || prepares))
      gaps.join(at - 1, at);
    works |= node.op != Op::View;
    const auto* attention = node.get<Attention>();
    if (attention != nullptr && attention->expanded_from) gaps.join(latent, at);
    for (const IdList* operands : {&node.inputs, &node.outputs}) {
      for (const TensorId id : *operands) {
        const TensorId memory = graph.storage_of(id);
        if (graph.tensors[memory].kind < Kind::KvCache) continue;
        first_use[memory] = std::min(first_use[memory], at);
        gaps.join(first_use[memory], at);
        if (attention == nullptr) latent = at;
      }
    }
  }
  for (const Finding& finding : findings) {
    if (std::ranges::none_of(finding.hints, &Hint::keep_together)) continue;
    for (const auto& match : finding.matches) {
      for (const NodeId id : match) gaps.join(place[match[0]], place[id]);
    }
  }
}

}  // namespace ridgeline
