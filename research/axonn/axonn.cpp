#include "axonn.hpp"

namespace ridgeline::axonn {

ExecutionPlan solve(CostTable costs, const Options& options) {
  PlanRequest request{
      .limits = {.energy_mj = options.energy_target_mj, .transitions = options.max_transitions},
      .min_precision = options.min_precision};
  if (!options.energy_target_mj) request.energy_ratio = options.energy_ratio;
  if (options.use_z3) {
    request.solver_name = "z3";
    request.solver = [&](const CostTable& table, const Limits& limits) {
      return solve_with_z3(table, limits, options.timeout_s);
    };
  }
  return make_plan(std::move(costs), request);
}

}  // namespace ridgeline::axonn
