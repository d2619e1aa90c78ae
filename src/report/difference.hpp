#pragma once

#include "ridgeline/planner/difference.hpp"
#include "ridgeline/report/document.hpp"

namespace ridgeline {

/// The table has the layers that changed most; the other formats have all.
/// JSON has the schema "ridgeline.difference/1".
std::string render(const Difference& difference, OutputFormat format, bool colour = false);

void fields(JsonFields& f, const Difference& difference);

}  // namespace ridgeline
