// What joins a matrix product: quantisation, a bias, and its sibling projections.
#include <algorithm>

#include "ridgeline/lift/passes.hpp"

namespace ridgeline::lifting {
namespace {

// The node's readers take the narrow tensor directly.
void bypass_dequantize(Rewriter& g, NodeId id) {
  const Node& node = g.node(id);
  const TensorId wide = node.outputs[0];
  const TensorId narrow = node.inputs[0];
  if (g.is_output(wide) || g.tensor(narrow).is_static()) return;
  const auto readers = g.consumers(wide);
  for (const NodeId reader : std::vector(readers.begin(), readers.end())) {
    Node copy = g.node(reader);
    std::ranges::replace(copy.inputs, wide, narrow);
    if (copy.op == Op::View || copy.op == Op::Copy) {
      for (const TensorId output : copy.outputs) g.edit(output).format = g.tensor(narrow).format;
    }
    g.replace(reader, std::move(copy));
  }
}

// `id` gives its result where `last`, which only reads that result, did.
void absorb_following(Rewriter& g, NodeId id, NodeId last, Count extra_flops) {
  Node merged = g.node(id);
  merged.outputs[0] = g.node(last).outputs[0];
  merged.flops_per_element += extra_flops;
  g.replace(last, std::move(merged), {id});
}

void absorb_quantize(Rewriter& g, NodeId id, const std::vector<bool>& reads_narrow) {
  const TensorId wide = g.node(id).inputs[0];
  const NodeId maker = g.producer(wide);
  if (maker == no_node || !reads_narrow[maker] || g.sole_consumer(wide) != id ||
      g.node(id).outputs.size() != 1)
    return;
  if (g.node(maker).outputs.size() == 1) absorb_following(g, maker, id, 0);
}

// An integer product is cast to float and multiplied by the product of the two scales.
void absorb_rescale(Rewriter& g, NodeId id) {
  const NodeId cast = g.sole_consumer(g.node(id).outputs[0]);
  if (!g.is(cast, Op::Cast)) return;
  const TensorId wide = g.node(cast).outputs[0];
  const NodeId scale = g.sole_consumer(wide);
  const TensorId factor =
      g.is(scale, Op::Elementwise, Function::Mul) ? g.other_input(scale, wide) : no_tensor;
  if (factor != no_tensor && g.tensor(factor).shape.size() <= 1 &&
      g.elements(g.node(scale).outputs[0]) == g.elements(wide)) {
    absorb_following(g, id, scale, 1);
  }
}

// Rows that went to no expert are zeroed afterwards.
void absorb_row_mask(Rewriter& g, NodeId id) {
  const NodeId mask = g.sole_consumer(g.node(id).outputs[0]);
  if (!g.is(mask, Op::Elementwise, Function::Where)) return;
  const auto& operands = g.node(mask).inputs;
  if (operands.size() == 3 && g.is_scalar(operands[1]) && operands[2] == g.node(id).outputs[0] &&
      g.elements(g.node(mask).outputs[0]) == g.elements(operands[2]))
    absorb_following(g, id, mask, 0);
}

bool is_product(const Rewriter& g, NodeId id) {
  return (g.is(id, Op::Linear) || g.is(id, Op::Conv) || g.is(id, Op::ConvTranspose)) &&
         g.node(id).outputs.size() == 1;
}

// Replaces `nodes`, each with one result, by one node with all their results.
void merge(Rewriter& g, std::vector<NodeId> nodes, bool at_last) {
  std::ranges::sort(nodes);
  nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
  if (nodes.size() < 2 || nodes.back() == no_node) return;
  Node merged = g.node(nodes[0]);
  for (const NodeId id : nodes) {
    const Node& next = g.node(id);
    const bool alike =
        next.op == merged.op && next.function == merged.function && next.depth == merged.depth &&
        next.flops_per_element == merged.flops_per_element && next.detail == merged.detail;
    if (!alike || next.inputs.empty() || next.outputs.size() != 1 || next.get<Cost>() != nullptr)
      return;
  }
  for (const NodeId id : std::span(nodes).subspan(1)) {
    const Node& next = g.node(id);
    // Each result's own operand comes first, in the order of the results.
    if (merged.op != Op::Linear)
      merged.inputs.insert(merged.inputs.begin() + merged.results, next.inputs[0]);
    for (const TensorId input : next.inputs) {
      const bool shared = merged.op == Op::Linear && input == g.data_input(id);
      if (!shared && std::ranges::count(merged.inputs, input) == 0) merged.inputs.push_back(input);
    }
    merged.biased |= next.biased << merged.results++;
    merged.outputs.push_back(next.outputs[0]);
  }
  g.replace(at_last ? nodes.back() : nodes[0], std::move(merged), nodes);
}

// The transposes that split heads belong to the RoPE or norm that reads them.
void absorb_head_split(Rewriter& g, NodeId id) {
  if ((!g.is(id, Op::RoPE) && !g.is(id, Op::Norm)) || g.node(id).inputs.empty()) return;
  Node node = g.node(id);
  TensorId& x = node.inputs[0];
  for (int step = 0; step < 4 && g.is_transparent(g.producer(x)); ++step) {
    const TensorId earlier = g.node(g.producer(x)).inputs[0];
    if (g.elements(earlier) != g.elements(x)) break;
    x = earlier;
  }
  if (x != g.node(id).inputs[0]) g.replace(id, std::move(node));
}

// Those of `linears` that read the same values become one.
void merge_siblings(Rewriter& g, const std::vector<NodeId>& linears) {
  const auto input_of = [&](NodeId id) {
    const TensorId input = g.is(id, Op::Linear) ? g.data_input(id) : no_tensor;
    return input == no_tensor ? std::pair(no_tensor, Count())
                              : std::pair(g.origin(input), g.elements(input));
  };
  for (const NodeId first : linears) {
    if (input_of(first).first == no_tensor) continue;
    std::vector<NodeId> siblings;
    std::ranges::copy_if(linears, std::back_inserter(siblings),
                         [&](NodeId id) { return input_of(id) == input_of(first); });
    merge(g, siblings, false);
  }
}

}  // namespace

void lift_quantization(Rewriter& g) {
  std::vector<bool> reads_narrow(g.size());
  for (NodeId id = 0; id < g.size(); ++id) {
    if (g.is(id, Op::Dequantize)) {
      for (const NodeId reader : g.consumers(g.node(id).outputs[0])) reads_narrow[reader] = true;
      bypass_dequantize(g, id);
    } else if (g.is(id, Op::Quantize)) {
      absorb_quantize(g, id, reads_narrow);
    } else if (is_contraction(g.op_of(id)) && g.node(id).outputs.size() == 1 &&
               g.tensor(g.node(id).outputs[0]).format.dtype == DType::Int32) {
      absorb_rescale(g, id);
    } else if (g.is(id, Op::Activation) &&
               reads_narrow[std::min(g.producer(g.node(id).inputs[0]), id)]) {
      reads_narrow[id] = true;
    }
  }
}

void lift_biases(Rewriter& g) {
  for (NodeId id = 0; id < g.size(); ++id) {
    if (g.is(id, Op::Experts) && g.node(id).outputs.size() == 1) absorb_row_mask(g, id);
    if (!is_product(g, id) || g.node(id).biased != 0) continue;
    const TensorId product = g.node(id).outputs[0];
    const NodeId add = g.sole_consumer(product);
    const TensorId bias =
        g.is(add, Op::Elementwise, Function::Add) ? g.other_input(add, product) : no_tensor;
    if (bias == no_tensor || !g.tensor(bias).is_stored()) continue;
    const auto long_axes =
        std::ranges::count_if(g.tensor(bias).shape, [](const Dim& dim) { return dim.size > 1; });
    if (long_axes > 1 || g.elements(g.node(add).outputs[0]) != g.elements(product)) continue;
    Node merged = g.node(id);
    merged.inputs.push_back(bias);
    merged.outputs = g.node(add).outputs;
    merged.biased = 1;
    g.replace(add, std::move(merged), {id});
  }
}

NodeId projection_of(const Flow& flow, TensorId id) {
  for (int step = 0; step < 8 && id != no_tensor; ++step) {
    const TensorId origin = flow.origin(id);
    const NodeId maker = flow.producer(origin);
    if (maker == no_node || flow.is(maker, Op::Linear)) return maker;
    const Node& node = flow.node(maker);
    if (node.op != Op::RoPE && node.op != Op::Norm && node.op != Op::Elementwise &&
        node.op != Op::Copy)
      break;
    const bool second = node.results > 1 && node.outputs.size() > 1 && origin == node.outputs[1];
    id = second ? node.inputs[1] : flow.data_input(maker);
  }
  return no_node;
}

void merge_projections(Rewriter& g) {
  for (NodeId id = 0; id < g.size(); ++id) {
    if (!g.is(id, Op::ActMul) && !g.is(id, Op::Attention)) continue;
    const std::vector<TensorId> inputs = g.node(id).inputs;
    if (g.is(id, Op::ActMul) && inputs.size() == 2)
      merge_siblings(g, {g.source(inputs[0]), g.source(inputs[1])});
    if (!g.is(id, Op::Attention) || inputs.size() < 3) continue;
    merge_siblings(
        g, {projection_of(g, inputs[0]), projection_of(g, inputs[1]), projection_of(g, inputs[2])});
    std::array<NodeId, 2> pair{g.source(inputs[0]), g.source(inputs[1])};
    for (int step = 0;
         step < 2 && (g.is(pair[0], Op::RoPE) || g.is(pair[0], Op::Norm)) && pair[1] != no_node;
         ++step) {
      const auto before = [&](NodeId node) {
        return g.data_input(node) == no_tensor ? no_node : g.source(g.data_input(node));
      };
      const std::array next{before(pair[0]), before(pair[1])};
      if (projection_of(g, inputs[0]) == no_node) break;
      for (const NodeId node : pair) absorb_head_split(g, node);
      merge(g, {pair[0], pair[1]}, true);
      pair = next;
    }
  }
}

}  // namespace ridgeline::lifting
