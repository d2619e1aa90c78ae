// The built-in patterns, one file for each kind of model.
#pragma once

#include "ridgeline/recognition/pattern.hpp"

namespace ridgeline {

std::vector<Pattern> language_patterns();
std::vector<Pattern> vision_patterns();
std::vector<Pattern> recommender_patterns();
std::vector<Pattern> tower_patterns();
std::vector<Pattern> graph_patterns();
std::vector<Pattern> diffusion_patterns();

/// Adds `hint` unless its bytes and FLOPs are both zero.
inline void advise(Match& match, Hint hint) {
  if (hint.bytes || hint.flops) match.hints.push_back(std::move(hint));
}

/// A result that is written once and read once, which fusing its reader would avoid.
inline Count round_trip_bytes(NodeView node) { return 2 * node.result_bytes(); }

/// The hint to run a pointwise node within the product that makes its operand. The operand is
/// then never stored, and the product moves whatever else the node did.
inline void advise_folding(Match& match, std::string text, NodeView product, NodeView node) {
  if (node.scene().is_folded(node.id())) return;
  const Count operand = min(product.cost().output_bytes, node.cost().input_bytes);
  advise(match, {.text = std::move(text),
                 .bytes = 2 * operand,
                 .reliefs = {{product.id(), operand}, {node.id(), operand, 0, product.id()}}});
}

}  // namespace ridgeline
