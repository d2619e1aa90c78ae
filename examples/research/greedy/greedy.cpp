#include <algorithm>
#include <ridgeline/commands/commands.hpp>
#include <ridgeline/research/module.hpp>

using namespace ridgeline;

static Solution choose(const CostTable& table, const Limits& limits) {
  const auto price = [&](const std::optional<LayerCost>& cost) {
    return !cost ? 1e300 : limits.objective == Objective::Time ? cost->time_ms : cost->energy_mj;
  };
  Assignment devices;
  for (const CostLayer& layer : table.layers) {
    const auto best = std::ranges::min_element(layer.costs, {}, price);
    devices.push_back(static_cast<std::uint32_t>(best - layer.costs.begin()));
  }
  return {.assignment = devices, .proven = false};
}

void ridgeline_module_v1(const char* /*command*/, const Arguments* arguments, Outcome* outcome) {
  PlanRequest request = plan_request_of(*arguments);
  request.limits.objective = arguments->has("--fastest") ? Objective::Time : Objective::Energy;
  request.solver = choose;
  request.solver_name = "greedy";
  *outcome = plan_outcome(make_plan(cost_table_of(*arguments), request));
}
