// Embedding tables, and what recommenders do with their rows.
#include <algorithm>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/recognition/patterns.hpp"

namespace ridgeline {
namespace {

bool is_bag(NodeView lookup) {
  if (lookup.node().function == Function::Sum) return true;
  NodeView next = lookup.sink();
  if (next.is(Op::Elementwise, Function::Mul))
    next = next.sink();  // Per-sample weights, or a mask.
  return next.is(Op::Reduce) && next.node().function != Function::L2;
}

std::optional<Match> match_lookup(NodeView root, bool bag) {
  const Scene& scene = root.scene();
  const TensorId table = scene.weight_of(root.id());
  if (table == no_tensor || !scene.looks_up_inputs(root.id()) || is_bag(root) != bag ||
      scene.tensor(table).shape.empty())
    return std::nullopt;
  const bool mixed = scene.is_mixed_later(root.node().outputs[0]);
  const Count size = bytes(scene.tensor(table), scene.step());
  Match match{.nodes = {root.id()}, .attributes = {{"width", root.width().value()}}};
  match.evidence
      .add(0.85, fmt::format("integer inputs pick rows {} wide from a table", root.width()))
      .add_if(bag, 0.5, "the rows of each sample are pooled")
      .add_if(mixed, 0.3, "the rows are later mixed along a sequence")
      .add_if(root.cost().weight_bytes * 10 < size, 0.4, "under a tenth of the table is read");
  if (!mixed && root.cost().weight_bytes * 10 < size) {
    advise(match,
           {.text = "{n} table{s} of {bytes} in all are read sparsely, and can stay in host memory",
            .bytes = size,
            .saves = false});
  }
  if (!mixed) match.hints.push_back({.text = "one batched kernel can serve {n} look-up{s}"});
  return match;
}

// Whether a node's values are looked-up rows, at most pooled, joined or scaled.
bool holds_embeddings(NodeView node, int steps = 4) {
  if (node.is(Op::Embedding)) return node.scene().looks_up_inputs(node.id());
  if (!node || (node.lineage() & Ids) == 0) return false;
  if (steps == 0 || is_contraction(node.node().op)) return false;
  auto sources = node.sources();
  if (sources.size() > 3) sources.erase(sources.begin() + 2, sources.end() - 1);
  return std::ranges::any_of(sources,
                             [&](NodeView source) { return holds_embeddings(source, steps - 1); });
}

std::optional<Match> match_interaction(NodeView root) {
  const Scene& scene = root.scene();
  const auto sources = root.sources();
  if ((root.lineage() & Image) != 0 || scene.is_mixed_later(root.node().outputs[0]) ||
      sources.empty())
    return std::nullopt;
  const auto embedded =
      std::ranges::count_if(sources, [](NodeView source) { return holds_embeddings(source); });
  const bool multiplies =
      root.is(Op::MatMul) || (root.node().function == Function::Mul && sources.size() == 2);
  const bool squares_sum =
      root.node().function == Function::Pow && embedded > 0 && sources[0].is(Op::Reduce);
  const bool crosses =
      multiplies && embedded == 1 && (sources[0].is(Op::Linear) || sources.back().is(Op::Linear));
  if (!squares_sum && !crosses && !(multiplies && embedded == 2)) return std::nullopt;
  Match match{.nodes = {root.id()}};
  match.evidence
      .add(crosses ? 0.55 : 0.7,
           squares_sum ? "the sum of the embeddings is squared, as in a factorisation machine"
           : crosses   ? "embeddings are multiplied by a projection, as in a cross layer"
                       : "embeddings are multiplied by embeddings")
      .add_if(root.is(Op::MatMul) && sources[0] == sources.back(), 0.7,
              "every pair of fields meets in one product")
      .add_if(root.sink().is(Op::Reduce) || root.sink().is(Op::Copy), 0.3,
              "the result is summed or joined to other features");
  return match;
}

// The next product of a plain chain, past activations and norms.
NodeView chained_linear(NodeView from, bool forward, std::vector<NodeId>& between) {
  const auto step = [&](NodeView node) { return forward ? node.sink() : node.source(); };
  NodeView next = step(from);
  bool activated = false;
  for (int count = 0; count < 3 && (next.is(Op::Activation) || next.is(Op::Norm));
       ++count, next = step(next)) {
    activated |= next.is(Op::Activation);
    between.push_back(next.id());
  }
  return activated && next.is(Op::Linear) ? next : NodeView(from.scene(), no_node);
}

// Two or more dense layers in a row, on one vector per sample.
std::optional<Match> match_mlp_tower(NodeView first) {
  std::vector<NodeId> between;
  if (first.shape().size() != 2 ||
      first.scene().tensor(first.node().outputs[0]).shape[0].symbol != Symbol::One ||
      chained_linear(first, false, between)) {
    return std::nullopt;
  }
  Match match{.nodes = {first.id()}};
  std::vector<Count> widths{first.node().depth.size, first.width()};
  for (NodeView last = first;;) {
    between.clear();
    last = chained_linear(last, true, between);
    if (!last) break;
    match.nodes.insert(match.nodes.end(), between.begin(), between.end());
    match.nodes.push_back(last.id());
    widths.push_back(last.width());
  }
  if (widths.size() < 3 || (widths.size() == 3 && widths[0] == widths[2])) return std::nullopt;
  match.attributes["layers"] = std::ssize(widths) - 1;
  if (widths.size() > 8) widths.erase(widths.begin() + 7, widths.end() - 1);
  match.evidence.add(0.6, "dense layers of widths " + join(widths))
      .add_if(widths.size() > 3, 0.5, "there are three or more")
      .add_if(widths.back() < widths[1], 0.4, "they narrow towards the end");
  return match;
}

}  // namespace

std::vector<Pattern> recommender_patterns() {
  return {
      {"embedding_lookup",
       {Op::Embedding},
       [](NodeView root) { return match_lookup(root, false); }},
      {"embedding_bag", {Op::Embedding}, [](NodeView root) { return match_lookup(root, true); }},
      {"feature_interaction", {Op::MatMul, Op::Elementwise}, match_interaction},
      {"mlp_tower", {Op::Linear}, match_mlp_tower},
  };
}

}  // namespace ridgeline
