#pragma once

#include "ridgeline/planner/plan.hpp"
#include "ridgeline/report/devices.hpp"
#include "ridgeline/report/document.hpp"

namespace ridgeline {

/// JSON is the plan's file. CSV lists the layers or, if the plan has one, the frontier.
std::string render(const ExecutionPlan& plan, OutputFormat format, bool colour = false);

/// `brief` cuts long lists to what suits a terminal.
Document plan_document(const ExecutionPlan& plan, bool brief);

/// The options that make that plan, in place of any other limits on time and energy.
std::string limits_of(const FrontierPoint& point);

}  // namespace ridgeline
