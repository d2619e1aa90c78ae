#pragma once

#include "ridgeline/hardware/platform.hpp"
#include "ridgeline/planner/plan.hpp"
#include "ridgeline/report/document.hpp"

namespace ridgeline {

/// JSON is the plan's file. CSV lists the layers or, if the plan has one, the frontier.
std::string render(const ExecutionPlan& plan, OutputFormat format, bool colour = false);

/// `brief` cuts long lists to what suits a terminal.
Document plan_document(const ExecutionPlan& plan, bool brief);

std::string render(const std::vector<Platform>& platforms, OutputFormat format,
                   bool colour = false);

}  // namespace ridgeline
