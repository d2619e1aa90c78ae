// The report of a sizing for traffic that has a pick.
#pragma once

#include "ridgeline/report/document.hpp"
#include "ridgeline/serving/size.hpp"

namespace ridgeline {

Section traffic_pick(const Sizing& sizing);
/// The `brief` one is for a terminal.
Section traffic_candidates(const Sizing& sizing, bool brief);
Section confidence_section(const Sizing& sizing, const Confidence& confidence);
Section benchmark_section(const Sizing& sizing, const Confidence& confidence);

}  // namespace ridgeline
