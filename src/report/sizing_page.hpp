// What a sizing's page and its Markdown add to the terminal's view, for someone who has to decide.
#pragma once

#include "ridgeline/report/document.hpp"
#include "ridgeline/serving/size.hpp"

namespace ridgeline {

/// The traffic, the limits and the prices that were given.
Section question_section(const Sizing& sizing);
/// In a sentence: what the pick costs, and whether the time model's error could undo it.
std::string summary_line(const Sizing& sizing);
/// The pick's cost and latencies, each beside its range and its limit. Empty if there is no pick.
Section decision_section(const Sizing& sizing);
/// A table of those candidates, with their costs and why each lost, and with the column marked
/// whose title ends in `ranked_by`.
Section explained(Section table, const Sizing& sizing, const std::vector<const Candidate*>& rows,
                  std::string_view ranked_by);
/// One row for each device and reason.
Section rejections_table(const Sizing& sizing);

}  // namespace ridgeline
