// Two plans, or two profiles, layer by layer.
#pragma once

#include "ridgeline/planner/plan.hpp"

namespace ridgeline {

struct Difference {
  /// How one side runs a layer.
  struct Run {
    std::string device;
    std::optional<DType> precision = std::nullopt;
    double time_ms = 0;
    double energy_mj = 0;
  };
  /// A side that lacks the layer, or whose device cannot run it, has nothing.
  struct Layer {
    std::string name;
    std::optional<Run> before = std::nullopt;
    std::optional<Run> after = std::nullopt;

    double change_ms() const {
      return (after ? after->time_ms : 0) - (before ? before->time_ms : 0);
    }
  };
  struct Side {
    std::string name;
    std::string model = {};
    std::string basis = {};  ///< Where its times come from, as in "measured".
    double time_ms = 0;
    double energy_mj = 0;
    /// The parts of those that are no layer's: a plan's hand-overs and copies.
    double transfer_ms = 0;
    double transfer_mj = 0;
    /// Of a profile, with the device that is compared.
    std::optional<CostTable> table = std::nullopt;
    std::size_t device = 0;
  };

  Side before;
  Side after;
  std::vector<Layer> layers = {};  ///< In execution order, matched by name.
  double noise = 0;                ///< By how much the profiles' times vary, as a share of them.
  std::vector<std::string> warnings = {};
};

/// `names` are what to call the two.
Difference difference(const ExecutionPlan& before, const ExecutionPlan& after,
                      const std::pair<std::string, std::string>& names);

/// `devices` has one for both tables, or one for each. With none, it is the first that runs layers
/// in both.
Difference difference(CostTable before, CostTable after,
                      const std::pair<std::string, std::string>& names,
                      const std::vector<std::string>& devices);

}  // namespace ridgeline
