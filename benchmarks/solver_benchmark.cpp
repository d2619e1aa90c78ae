// The exact solver at 1,000 layers, and beside Z3 at sizes that Z3 can finish.
#include <benchmark/benchmark.h>

#include "axonn/axonn.hpp"
#include "support/placements.hpp"

namespace ridgeline {
namespace {

// Arguments: layers, devices, and the limit on transitions or -1. The budget lies halfway between
// the least energy and that of the first device.
void solve_placement(benchmark::State& state, test::Family family, bool use_z3) {
  const CostTable table = test::random_costs(family, state.range(0), state.range(1), 7);
  Limits limits{.objective = Objective::Energy};
  if (state.range(2) >= 0) limits.transitions = state.range(2);
  limits.energy_mj = (evaluate(table, *solve_exactly(table, limits).assignment).energy_mj +
                      evaluate(table, Assignment(table.layers.size())).energy_mj) /
                     2;
  limits.objective = Objective::Time;
  Solution solution;
  for ([[maybe_unused]] const auto iteration : state)
    solution = use_z3 ? axonn::solve_with_z3(table, limits, 20) : solve_exactly(table, limits);
  state.counters["proven"] = solution.proven ? 1 : 0;
}

void large_problems(benchmark::internal::Benchmark* cases) {
  cases->ArgsProduct({{1000}, {2, 3}, {1, 3, 8, -1}})->Unit(benchmark::kMillisecond);
}

void small_problems(benchmark::internal::Benchmark* cases) {
  cases->ArgsProduct({{25, 100}, {2}, {1, 3}})->Unit(benchmark::kMillisecond)->UseRealTime();
}

BENCHMARK_CAPTURE(solve_placement, clean, test::Family::Clean, false)->Apply(large_problems);
BENCHMARK_CAPTURE(solve_placement, soc, test::Family::Soc, false)->Apply(large_problems);
BENCHMARK_CAPTURE(solve_placement, exact, test::Family::Clean, false)->Apply(small_problems);
BENCHMARK_CAPTURE(solve_placement, z3, test::Family::Clean, true)->Apply(small_problems);

}  // namespace
}  // namespace ridgeline
