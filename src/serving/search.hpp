// The search over layouts and batches for one number of GPUs of one kind.
#pragma once

#include "ridgeline/serving/size.hpp"

namespace ridgeline {

/// What candidates are ranked by: tokens for the money at full load, or else for the GPU.
double merit(const Candidate& candidate);

/// Its cost for an hour, or else its GPUs.
inline double outlay_of(const Candidate& c) { return c.cost_per_hour.value_or(c.gpus().real()); }

inline double cost_of_a_million(double cost_per_hour, double per_s) {
  return cost_per_hour * 1e6 / 3600 / per_s;
}

inline constexpr Count most_searched_gpus = 128;

/// `request` for one of the models and precisions that it compares.
SizeRequest request_for(const ModelVariant& variant, SizeRequest request);

class LayoutSearch {
 public:
  /// It refers to the graph and the request. Throws if the engine refuses the device or the types.
  LayoutSearch(const Graph& graph, const SizeRequest& request, std::size_t device);

  struct Found {
    std::vector<Candidate> best;  ///< Of each layout that is within the limits, or that was pinned.
    std::vector<Candidate> tried;
    std::vector<Rejection> rejected;
    /// After a search in vain, the least batch of each layout of every count.
    std::vector<Candidate> quickest;

    bool is_feasible() const;
  };

  Found with(Count gpus) const;
  /// With the request's count of GPUs, or else the first feasible of 1, 2, 4, 8 and whole nodes.
  Found with_fewest() const;
  /// The best of each single replica of more GPUs than `gpus`, up to a node or twice as many.
  std::vector<Candidate> with_more(Count gpus) const;
  /// The best of each smaller replica that leaves some of `gpus` idle, as many times as it fits.
  std::vector<Candidate> with_fewer(Count gpus) const;
  /// Each layout, with the replicas that the request's rate takes, up to the size past which one
  /// replica alone has more GPUs than the best. `fewest` is what `with_fewest` found.
  std::vector<Candidate> with_traffic(const Found& fewest) const;

  /// Why the model, the checkpoint or the engine rules out a layout; empty if none does.
  std::string problem_of(const Layout& layout) const;
  /// Whether a request fits in the model's context.
  bool is_within_context() const;
  const Loading& loading() const { return loading_; }
  const SizeRequest& request() const { return request_; }
  const Graph& graph() const { return graph_; }
  const Graph& resident() const { return graphs_.resident(); }
  const Engine& engine() const { return engine_; }
  const System& system() const { return system_; }
  std::size_t device() const { return device_; }
  const EngineCoefficients& overheads() const { return overheads_; }
  /// Null unless the engine has slots.
  const std::shared_ptr<const Offload>& offload_on(Count cards) const;
  /// The layout with each split that is the best for some number of slots, or else with one that
  /// does not fit. For an engine with no slots, the layout alone.
  std::vector<Layout> splits_of(Layout layout, const Requests& requests) const;
  Replica replica_of(const Layout& layout) const;
  /// `reading` is the search on the device of its prefill workers, if that is another.
  void add_details(Candidate& candidate, const LayoutSearch* reading = nullptr) const;
  SpeculationGain speculation_gain(const Candidate& candidate) const;

  /// Those with the degrees that the request gives.
  std::vector<Layout> layouts_of(Count gpus) const { return layouts_of(gpus, request_); }
  std::vector<Layout> layouts_of(Count gpus, const SizeRequest& pins) const;
  /// The next of 1, 2, 4, 8 and whole nodes.
  Count next_count(Count gpus) const;
  /// Of a replica: every size within a node, and then whole nodes.
  Count next_size(Count gpus) const;
  MemoryModel memory_of(const Layout& layout, const Requests& requests) const;
  /// One worker at the largest batch that it holds within `tpot_ms`, or else at a batch of 1.
  Candidate full_load(const Layout& layout, std::optional<double> tpot_ms = std::nullopt,
                      Role role = Role::Both, std::optional<Count> most = std::nullopt) const;
  /// Factors on its step times that hold 8 in 10 measurements.
  Range step_error(const Layout& layout) const;

 private:
  bool is_calibrated() const;
  Range range_on(const Layout& layout, const char* quantity, double value, double floor) const;
  std::vector<Candidate> single_replicas(Count gpus) const;
  void try_layout(const Layout& layout, Found& found) const;
  void add_ranges(Candidate& candidate) const;
  void add_costs(Candidate& candidate) const;
  void add_allocations(Candidate& candidate) const;
  void add_launch(Candidate& candidate, const LayoutSearch& reading) const;
  Candidate reading_part(const Candidate& candidate, const Layout& layout,
                         const MemoryModel& memory) const;
  std::string limit_on_batch(const Candidate& candidate, const Latency& with_one_more) const;
  Count largest_searched_batch(const Layout& layout) const;

  const Graph& graph_;
  mutable ServedGraphs graphs_;
  const SizeRequest& request_;
  std::size_t device_;
  const Coefficients& coefficients_;
  const Engine& engine_;
  EngineCoefficients overheads_;
  System system_;
  Loading loading_;
  KernelModel kernels_;
  mutable std::map<Count, std::shared_ptr<const Offload>> offloads_;
};

}  // namespace ridgeline
