#pragma once

#include "ridgeline/lift/rewriter.hpp"

namespace ridgeline::lifting {

/// Dequantise, op, quantise becomes the op on narrow tensors; rescaling joins an integer product.
void lift_quantization(Rewriter& rewriter);
/// A weight added to a product's result becomes its bias.
void lift_biases(Rewriter& rewriter);
void lift_norms(Rewriter& rewriter);
void lift_rope(Rewriter& rewriter);
/// Finds decomposed attention, then gives every attention its heads, mask and cache.
void lift_attention(Rewriter& rewriter);
/// Also joins an activation to the product that it gates.
void lift_activations(Rewriter& rewriter);
/// Q, K and V become one projection, as do gate and up; the RoPE and norms of Q and K pair up.
void merge_projections(Rewriter& rewriter);

/// Marks the nodes, and unmarks as parameters the weights, that only make masks and RoPE tables.
void mark_auxiliary(Graph& graph);
void name_nodes(Graph& graph);

/// The `Linear` that made an attention's query, key or value, or `no_node`.
NodeId projection_of(const Flow& flow, TensorId id);

}  // namespace ridgeline::lifting
