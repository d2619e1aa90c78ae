#pragma once

#include "ridgeline/graph/graph.hpp"
#include "ridgeline/hardware/platform.hpp"

namespace ridgeline {

/// Why a processor cannot run a node of a graph that has not been lifted; empty if it can. The
/// reason holds no figure of the node's own, so that equal ones can be counted together.
std::string refusal_of(const Processor& processor, const Graph& graph, const Node& node,
                       const Step& step);

}  // namespace ridgeline
