#pragma once

#include "ridgeline/lift/rewriter.hpp"

namespace ridgeline::lifting {

/// If `softmax` sits between a product of two activations and a product with a third, replaces the
/// three and what lies between them by one `Attention` node.
void fuse_attention(Rewriter& g, NodeId softmax);

}  // namespace ridgeline::lifting
