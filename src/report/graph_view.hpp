// The graph of `inspect`'s page. web/graph.js draws it.
#pragma once

#include <string>

#include "ridgeline/graph/repeats.hpp"
#include "ridgeline/model/inspect.hpp"

namespace ridgeline {

inline constexpr std::size_t most_drawn_nodes = 50'000;

/// A model's inputs, the nodes that do any work, and its outputs, in execution order.
struct GraphView {
  struct Box {
    /// The nodes that it stands for: one that works, or all that prepare one mask or table; then
    /// the views and constants that lead to them. None for an input or an output.
    std::vector<NodeId> nodes = {};
    TensorId tensor = no_tensor;         ///< Of an input or an output.
    std::vector<std::size_t> from = {};  ///< The boxes whose results it reads.
  };

  std::vector<Box> boxes;
  /// Runs of boxes that follow each other with the same work, edges and placement.
  std::vector<Repeat> repeats;
};

GraphView view_of(const Inspection& inspection);

/// For `Section::graph`.
std::string to_json(const GraphView& view, const Inspection& inspection);

}  // namespace ridgeline
