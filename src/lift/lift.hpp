#pragma once

#include "ridgeline/graph/graph.hpp"

namespace ridgeline {

/// Turns a file's graph into the ops that a config gives: decomposed attention, norms, RoPE,
/// activations and Q/DQ groups each become one node, which lists the source nodes it stands for.
/// Goes by data flow and shapes alone. Contractions keep their FLOPs.
Graph lift(Graph graph);

}  // namespace ridgeline
