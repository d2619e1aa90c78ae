#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ridgeline/graph/flow.hpp"

namespace ridgeline {

/// What an input holds, judged by its type, its shape and what first computes with it.
/// A lineage is a set of these.
enum Modality : std::uint8_t {
  Image = 1,
  Ids = 2,       ///< Integers that are looked up: tokens, or users and items.
  Signal = 4,    ///< A sequence of real vectors: audio, a time series, embeddings.
  Features = 8,  ///< One real vector per sample.
};
using Lineage = std::uint8_t;

class Scene;

/// A node and the ways to its neighbours. A step that finds nothing gives an empty view, from which
/// further steps are empty too, so a pattern can be written as one chain and tested at its end.
class NodeView {
 public:
  NodeView(const Scene& scene, NodeId id) : scene_(&scene), id_(id) {}

  explicit operator bool() const { return id_ != no_node; }
  bool operator==(const NodeView&) const = default;
  NodeId id() const { return id_; }
  const Scene& scene() const { return *scene_; }
  bool is(Op op, Function function = Function::None) const;

  /// The producers of its data operands, looking through views, casts and copies.
  /// An operand that is an input of the model gives an empty view.
  std::vector<NodeView> sources() const;
  NodeView source() const;
  /// The first of `sources` with this op.
  NodeView source(Op op) const;
  /// The nodes that compute with its results, looking through views, casts and copies.
  std::vector<NodeView> readers() const;
  /// The reader, if there is just one.
  NodeView sink() const;

  // These need a view that is not empty.
  const Node& node() const;
  const Cost& cost() const;
  Lineage lineage() const;
  /// The shape of its first result.
  std::vector<Count> shape() const;
  Count width() const;
  Count result_bytes() const;
  /// The traffic that its source nodes would add if each ran by itself.
  Count unfused_extra_bytes() const;

 private:
  const Scene* scene_;
  NodeId id_;
};

/// A lifted or unrolled graph with what every pattern needs to know about it.
/// It refers to the graph and the step, which must outlive it.
class Scene : public Flow {
 public:
  Scene(const Graph& graph, const Step& step);

  const Step& step() const { return step_; }
  NodeId size() const { return static_cast<NodeId>(graph().nodes.size()); }
  NodeView operator[](NodeId id) const { return {*this, id}; }
  const Cost& cost_of(NodeId id) const { return costs_[id]; }
  const Cost& total() const { return total_; }
  /// Whether runtimes run the node within the kernel before it, without being asked to.
  bool is_folded(NodeId id) const { return hosts_[id] != no_node; }

  /// The inputs that a tensor's values come from. Masks, positions and caches have no part in it.
  Lineage lineage_of(TensorId id) const { return lineages_[id]; }
  /// The operands that carry data: not weights, masks, tables or caches.
  std::vector<TensorId> data_inputs(NodeId id) const;
  /// The most matrix products on any path from an input to here.
  Count depth_of(TensorId id) const { return depths_[id]; }
  /// Whether attention, a recurrence or a convolution later mixes this along a sequence.
  bool is_mixed_later(TensorId id) const { return mixed_later_[id]; }

  /// Whether a later matrix product is computed from this.
  bool is_multiplied_later(TensorId id) const { return multiplied_later_[id]; }
  /// Whether the node looks up ids that came in, and not ones that the model worked out.
  bool looks_up_inputs(NodeId id) const;

  /// Every modality that some node computes with.
  Lineage modalities() const { return modalities_; }
  /// Whether it keeps keys and values, or a state, for the next step.
  bool has_cache() const { return has_cache_; }
  /// Whether ids are looked up in this weight, and whether any such table has this many rows.
  bool is_table(TensorId id) const { return tables_.contains(id); }
  bool has_table_of(Count rows) const { return table_rows_.contains(rows); }

  std::vector<Count> shape_of(TensorId id) const;
  Count elements_of(TensorId id) const { return elements(tensor(id), step_); }
  /// The largest weight that a node reads, or `no_tensor`.
  TensorId weight_of(NodeId id) const;

 private:
  void trace_lineages();

  const Step& step_;
  Lineage modalities_ = 0;
  bool has_cache_ = false;
  std::set<TensorId> tables_;
  std::set<Count> table_rows_;
  std::vector<NodeId> hosts_;
  std::vector<Cost> costs_;
  Cost total_;
  std::vector<Lineage> lineages_;
  std::vector<std::uint32_t> depths_;
  std::vector<bool> mixed_later_;
  std::vector<bool> multiplied_later_;
};

/// The first node with weights that an input reaches, within a few steps of preprocessing.
NodeId first_weighted_reader(const Flow& flow, TensorId input);

/// The channels and sides of an input that is laid out as pictures or video.
struct ImageLayout {
  Count channels;
  Count height;
  Count width;
};
std::optional<ImageLayout> image_layout(const Scene& scene, TensorId input);

/// As in "image + ids".
std::string describe(Lineage lineage);

}  // namespace ridgeline
