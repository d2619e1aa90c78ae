#include "ridgeline/graph/flow.hpp"

#include <algorithm>

namespace ridgeline {
namespace {

// No exporter chains more views than this, and a limit keeps every search linear.
constexpr int longest_chain = 24;

}  // namespace

bool is_side_input(const Graph& graph, const Node& node, std::size_t i) {
  if (node.op == Op::Attention)
    return i >= 3 && graph.tensors[node.inputs[i]].kind != Kind::KvCache;
  return node.op == Op::RoPE && i >= node.results;
}

Flow::Flow(const Graph& graph) : graph_(graph) {
  grow();
  for (const TensorId id : graph.outputs) outputs_[id] = true;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    if (graph.nodes[id].op != Op::Constant) link(id);
  }
}

void Flow::grow() {
  producers_.resize(graph_.tensors.size(), no_node);
  consumers_.resize(graph_.tensors.size());
  outputs_.resize(graph_.tensors.size());
}

void Flow::link(NodeId id) {
  for (const TensorId input : node(id).inputs) {
    auto& readers = consumers_[input];
    if (tensor(input).kind != Kind::Constant && (readers.empty() || readers.back() != id))
      readers.push_back(id);
  }
  for (const TensorId output : node(id).outputs) producers_[output] = id;
}

void Flow::unlink(NodeId id) {
  for (const TensorId input : node(id).inputs) {
    auto& readers = consumers_[input];
    // Readers are mostly removed in the order they were added, so a shared mask stays cheap.
    const auto found = std::ranges::find(readers, id);
    if (found == readers.end()) continue;
    *found = readers.back();
    readers.pop_back();
  }
  for (const TensorId output : node(id).outputs) {
    if (producers_[output] == id) producers_[output] = no_node;
  }
}

bool Flow::is_transparent(NodeId id) const {
  if (id == no_node || node(id).inputs.empty() || node(id).outputs.empty()) return false;
  const Op op = node(id).op;
  return op == Op::View || op == Op::Cast || op == Op::Quantize || op == Op::Dequantize ||
         op == Op::AllReduce ||
         (op == Op::Copy && node(id).inputs.size() == 1 && node(id).function != Function::Pad);
}

TensorId Flow::origin(TensorId id) const {
  for (int step = 0; step < longest_chain && is_transparent(producer(id)); ++step)
    id = node(producer(id)).inputs[0];
  return id;
}

NodeId Flow::sink(TensorId id) const {
  NodeId next = sole_consumer(id);
  for (int step = 0; step < longest_chain && is_transparent(next); ++step)
    next = sole_consumer(node(next).outputs[0]);
  return next;
}

TensorId Flow::data_input(NodeId id) const {
  if (id == no_node) return no_tensor;
  const auto& inputs = node(id).inputs;
  const auto found =
      std::ranges::find_if(inputs, [&](TensorId input) { return !tensor(input).is_static(); });
  return found == inputs.end() ? no_tensor : *found;
}

}  // namespace ridgeline
