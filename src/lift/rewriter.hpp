#pragma once

#include "ridgeline/graph/flat_builder.hpp"
#include "ridgeline/graph/flow.hpp"

namespace ridgeline::lifting {

/// Edits a flat graph in place. A node that has been absorbed reads as `Op::Constant`.
class Rewriter : public Flow {
 public:
  explicit Rewriter(Graph& graph) : Flow(graph), edited_(graph) {}

  NodeId size() const { return static_cast<NodeId>(edited_.nodes.size()); }
  Count elements(TensorId id) const { return fixed_elements(tensor(id)); }
  /// Whether it is one number that is known beforehand.
  bool is_scalar(TensorId id) const { return tensor(id).is_static() && elements(id) == 1; }
  /// Of a node with two inputs, the one that is not `known`; otherwise `no_tensor`.
  TensorId other_input(NodeId id, TensorId known) const;

  /// Puts `node` in the place of `at`. The nodes that only fed the old one, and the `absorbed`,
  /// go; the new node takes over their sources, and has memory of its own for its outputs.
  void replace(NodeId at, Node node, const std::vector<NodeId>& absorbed = {});
  /// Makes `id` the tensor `to`, wherever the graph lists it as an output.
  void redirect_output(TensorId id, TensorId to);
  /// Removes the producer of `id` if nothing reads it, and so on upwards; `heir` takes the sources.
  void prune(TensorId id, NodeId heir);

  /// Folds away the rearrangements of which only the shape was ever asked for.
  void drop_unread_copies();

  TensorId add(Tensor tensor);
  Tensor& edit(TensorId id) { return edited_.tensors[id]; }

  /// Drops what was absorbed or folded, and restores execution order. Ends the editing.
  void finish();

 private:
  void remove(NodeId id, NodeId heir, std::vector<TensorId>& freed);
  void prune_all(std::vector<TensorId> freed, NodeId heir);

  Graph& edited_;
  std::vector<std::pair<TensorId, TensorId>> redirected_;
};

}  // namespace ridgeline::lifting
