#pragma once

#include "ridgeline/model/inspect.hpp"
#include "ridgeline/planner/plan.hpp"

namespace ridgeline {

/// Gives each node the device and the type that the plan does. Unless the inspection has times of
/// its own, the node that a layer is named after gets that layer's. Throws for a plan of another
/// model.
void show_placement(Inspection& inspection, const ExecutionPlan& plan);

}  // namespace ridgeline
