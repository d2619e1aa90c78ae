// The search over layouts and batches for one number of GPUs of one kind.
#pragma once

#include "ridgeline/serving/size.hpp"

namespace ridgeline {

class LayoutSearch {
 public:
  /// It refers to the graph and the request.
  LayoutSearch(const Graph& graph, const SizeRequest& request, std::size_t device);

  struct Found {
    std::vector<Candidate> best;  ///< Of each layout that is within the limits, or that was pinned.
    std::vector<Candidate> tried;
    std::vector<Rejection> rejected;

    bool is_feasible() const;
  };

  Found with(Count gpus) const;
  /// The request's count or else the first of 1, 2, 4, 8 and whole nodes that does.
  Found with_fewest() const;
  void add_details(Candidate& candidate) const;

 private:
  void try_layout(const Layout& layout, Found& found) const;
  MemoryModel memory_of(const Layout& layout) const;

  const Graph& graph_;
  const SizeRequest& request_;
  std::size_t device_;
  const Coefficients& coefficients_;
  const EngineCoefficients& engine_;
  KernelModel kernels_;
};

}  // namespace ridgeline
