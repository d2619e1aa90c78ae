#pragma once

#include "ridgeline/graph/graph.hpp"

namespace ridgeline {

/// The same model with a copy of each block for every layer, joined by their streams, so that data
/// flow can be followed from input to output. Each node is its own source, named "<module>/<row>".
Graph unroll(const Graph& graph);

}  // namespace ridgeline
