#pragma once

#include "ridgeline/report/document.hpp"
#include "ridgeline/serving/size.hpp"

namespace ridgeline {

/// Cost against latency: of the candidates and, at full load, along the frontier.
Section cost_figure(const Sizing& sizing);

}  // namespace ridgeline
