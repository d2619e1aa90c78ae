// AxoNN: Dagli, Cieslewicz, McClurg and Belviranli, DAC 2022, doi 10.1145/3489517.3530572.
#pragma once

#include <ridgeline/planner/plan.hpp>

namespace ridgeline::axonn {

struct Options {
  std::optional<double> energy_target_mj = std::nullopt;  ///< Takes the place of the ratio.
  double energy_ratio = 0.8;
  Count max_transitions = 1;
  std::optional<DType> min_precision = std::nullopt;
  bool use_z3 = false;
  double timeout_s = 60;  ///< For Z3.
};

/// The least time within the energy target and the limit on transitions.
ExecutionPlan solve(CostTable costs, const Options& options = {});

/// The problem as SMT-LIB declarations and assertions. Layer i is on device d if `x_i_d` holds.
std::string formulate(const CostTable& costs, const Limits& limits);

/// Runs the `z3` program. After a time-out it gives the best plan so far, if there is one.
Solution solve_with_z3(const CostTable& costs, const Limits& limits, double timeout_s);

}  // namespace ridgeline::axonn
