#pragma once

#include "ridgeline/model/inspect.hpp"
#include "ridgeline/planner/plan.hpp"

namespace ridgeline {

/// Gives each node the device, the type and the time that the plan does. Throws for a plan of
/// another model or step.
void show_placement(Inspection& inspection, const ExecutionPlan& plan);

}  // namespace ridgeline
