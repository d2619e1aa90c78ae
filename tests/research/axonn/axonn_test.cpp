#include "axonn/axonn.hpp"

#include <gmock/gmock.h>

#include "ridgeline/core/process.hpp"
#include "support/models.hpp"
#include "support/placements.hpp"
#include "support/program.hpp"
#include "support/refusal.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::test {
namespace {

using testing::HasSubstr;

TEST(Axonn, DefaultsToFourFifthsOfTheEnergyAndOneTransition) {
  const ExecutionPlan plan =
      axonn::solve(read_cost_table(Json::load(source_path("examples/costs.json"))));
  EXPECT_EQ(plan.limits.energy_mj, 132);
  EXPECT_EQ(plan.transitions, 1);
  EXPECT_DOUBLE_EQ(plan.time_ms, 10.5 + 0.15);
}

TEST(Axonn, Z3TheExactSolverAndBruteForceAgree) {
  if (find_program("z3").empty()) GTEST_SKIP() << "z3 is not installed";
  for (unsigned seed = 0; seed < 120; ++seed) {
    const auto [table, limits] = random_problem(seed);
    const auto best = brute_force_optimum(table, limits);
    for (const Solution& solution :
         {axonn::solve_with_z3(table, limits, 60), solve_exactly(table, limits)}) {
      EXPECT_TRUE(solution.proven) << seed;
      ASSERT_EQ(solution.assignment.has_value(), best.has_value()) << seed;
      if (!best) continue;
      const Evaluation cost = evaluate(table, *solution.assignment);
      EXPECT_NEAR(limits.objective == Objective::Time ? cost.time_ms : cost.energy_mj, *best, 1e-9)
          << seed;
    }
  }
}

TEST(Axonn, ATimeOutIsReportedWithTheBestPlanSoFar) {
  if (find_program("z3").empty()) GTEST_SKIP() << "z3 is not installed";
  const ExecutionPlan plan =
      axonn::solve(random_costs(Family::Proportional, 60, 2, 1),
                   {.energy_ratio = 0.9, .max_transitions = 60, .use_z3 = true, .timeout_s = 3});
  EXPECT_TRUE(plan.feasible);
  EXPECT_TRUE(plan.timed_out);
  EXPECT_FALSE(plan.optimal);
  EXPECT_LE(plan.energy_mj, plan.limits.energy_mj);
}

TEST(Axonn, IsListedWithoutZ3AndSaysHowToGetIt) {
  Sandbox sandbox;
  sandbox.set("PATH", sandbox.path(""));
  sandbox.set("RIDGELINE_PYTHON", sandbox.path("python"));
  EXPECT_THAT(run_program("ridgeline", {"research"}).out, HasSubstr("DAC 2022"));
  const auto run = run_program("ridgeline", {"research", "axonn", "solve", "--costs",
                                             source_path("examples/costs.json"), "--solver", "z3"});
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.err, HasSubstr("pip install 'ridgeline[axonn]'"));
}

}  // namespace
}  // namespace ridgeline::test
