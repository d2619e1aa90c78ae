// The charts of each command's page.
#pragma once

#include "ridgeline/backends/run.hpp"
#include "ridgeline/model/analyze.hpp"
#include "ridgeline/model/inspect.hpp"
#include "ridgeline/report/document.hpp"
#include "ridgeline/serving/size.hpp"

namespace ridgeline {

/// Those that are not empty, by name.
std::vector<std::pair<const char*, Count>> storage_parts(const Storage& storage);

Document figures_of(const Analysis& analysis);
Document figures_of(const WorkloadProfile& profile);
Document figures_of(const Sizing& sizing);
Document figures_of(const ExecutionPlan& plan);
Document figures_of(const RunResult& result);

/// Puts those that show anything under the heading.
void add_figures(Document& document, Document figures);

}  // namespace ridgeline
