// The parts of an ExecutionPlan, from a table and a solver's answer.
#pragma once

#include "ridgeline/planner/plan.hpp"

namespace ridgeline {

/// Sets the totals, layers, fragments, transfers, flags and id.
void describe_assignment(ExecutionPlan& plan, const CostTable& table, const Assignment& assignment);

/// Sets the reason, and the nearest limits that some plan meets.
void explain_infeasible(ExecutionPlan& plan, const CostTable& table);

std::vector<Baseline> baselines_of(const CostTable& table);
std::vector<Refusal> refusals_of(const CostTable& table);

}  // namespace ridgeline
