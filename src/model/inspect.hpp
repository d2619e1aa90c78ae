#pragma once

#include "ridgeline/model/model.hpp"
#include "ridgeline/recognition/profile.hpp"
#include "ridgeline/timing/kernels.hpp"

namespace ridgeline {

struct InspectOptions {
  std::optional<Device> device = std::nullopt;
  std::vector<DeviceFit> fits = {};  ///< In place of the shipped coefficients.
};

/// How one node runs, as far as a device or a plan says.
struct NodeRun {
  double time_ms = 0;       ///< 0 for one that runs in the kernel of another,
  NodeId kernel = no_node;  ///< which is this.
  std::optional<Bound> bound = std::nullopt;
  std::string device = {};                        ///< Where a plan puts it,
  std::optional<DType> precision = std::nullopt;  ///< in which type,
  double planned_ms = 0;  ///< and the time of its layer, if that is named after it.
};

struct Inspection {
  /// With a node for every op of every layer; the profile's node numbers refer to it.
  Graph graph;
  WorkloadProfile profile;
  Step step = {};
  std::vector<NodeRun> runs = {};  ///< By node.
  std::optional<Device> device = std::nullopt;
  double time_ms = 0;  ///< The step's, on that device.
};

/// With a device, the hints that save time come first, by the time that they save.
Inspection inspect(Model model, const InspectOptions& options = {});

}  // namespace ridgeline
