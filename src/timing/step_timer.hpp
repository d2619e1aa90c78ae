#pragma once

#include <vector>

#include "ridgeline/timing/batch.hpp"
#include "ridgeline/timing/fusion.hpp"

namespace ridgeline {

/// The kernels of one forward pass, one after another.
struct Pass {
  double floor_ms = 0;
  double kernels_ms = 0;
  /// The parts of `kernels_ms` that wait for arithmetic, the KV cache and other devices.
  double compute_ms = 0;
  double cache_ms = 0;
  double link_ms = 0;
  double experts_ms = 0;    ///< The part that is `Kernels::Experts`.
  double weight_bytes = 0;  ///< That it reads.

  void add(const Pass& other, double times = 1);
};

/// Which kernels of a pass. Only attention depends on what the sequences have cached, and only
/// routed experts on the tokens of other ranks. `All` leaves out the towers.
enum class Kernels : std::uint8_t { All, Attention, Experts, Rest, Towers };

/// Into how many equal parts of at most `largest_part` the `whole` goes.
Count fewest_parts(Count whole, Count largest_part);

/// Sending `bytes` to one other device, over a link of that speed, apart from the latency.
double transfer_ms(double bytes, double gb_per_s);

/// The one source of times for `analyze`, `size`, `simulate` and `plan`. It refers to the kernel
/// model and to the graph, which for more than one device is what `shard` gives.
class StepTimer {
 public:
  StepTimer(const Graph& graph, const KernelModel& kernels, Fusion fusion,
            Parallelism parallelism = {}, System system = {});

  const std::vector<Launch>& launches() const { return launches_; }
  /// How many layers run it.
  Count count(const Launch& launch) const { return counts_[block_of_[launch.main]]; }
  /// Of one run of it. A kernel with no work in this step takes no time.
  Timing time(const Launch& launch, const Step& step) const;
  /// If it did this `work` in place of its own.
  Timing time(const Launch& launch, const Step& step, const Cost& work) const;

  Pass operator()(const Batch& batch, Kernels kernels = Kernels::All) const {
    return (*this)(batch, kernels, counts_);
  }
  /// Of so many layers of each block.
  Pass operator()(const Batch& batch, Kernels kernels, std::span<const Count> counts) const;

 private:
  const Graph& graph_;
  const KernelModel& kernels_;
  Fusion fusion_;
  Parallelism parallelism_;
  System system_;
  std::vector<Launch> launches_;
  std::vector<Kernels> parts_;           // By launch.
  std::vector<Count> counts_;            // By block.
  std::vector<std::uint32_t> block_of_;  // By node.
};

}  // namespace ridgeline
