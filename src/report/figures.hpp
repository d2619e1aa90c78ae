// The charts of each command's page.
#pragma once

#include "ridgeline/backends/run.hpp"
#include "ridgeline/model/analyze.hpp"
#include "ridgeline/report/chart.hpp"
#include "ridgeline/report/document.hpp"

namespace ridgeline {

/// The device's roofline in a type that it has a peak for, as wide as the chart's points.
void add_roof(Scatter& chart, const Device& device, DType dtype, std::string series);

/// Those that are not empty, by name.
std::vector<std::pair<const char*, Count>> storage_parts(const Storage& storage);

Document figures_of(const Analysis& analysis);
Document figures_of(const ExecutionPlan& plan);
Document figures_of(const RunResult& result);

/// Puts those that show anything under the heading.
void add_figures(Document& document, Document figures);

}  // namespace ridgeline
