// What the reports of `size` say of a candidate, at full load and with traffic alike.
#pragma once

#include "ridgeline/report/document.hpp"
#include "ridgeline/serving/size.hpp"

namespace ridgeline {

/// As in "1 x H200 SXM and 2 x H100 SXM".
std::string gpus_text(const Sizing& sizing, const Candidate& candidate);
/// As in "8 x H100 SXM as TP 8 in fp8".
std::string deployment_name(const Sizing& sizing, const Candidate& candidate);
/// For a table: its device, with its model and precision where those are compared.
std::string line_name(const Sizing& sizing, const Candidate& candidate);
/// Its layout, short enough for a table.
std::string layout_cell(const Candidate& candidate);
/// A table whose third column is such cells, with their legend. A model that pools has no TPOT.
Section with_legend(Section table, const SizeRequest& request);
/// Why a layout was ruled out, with the nearest that is legal if it is not.
std::string rejection_reason(const Rejection& rejection);
/// Its TTFT or its TPOT: the p99 with traffic, and otherwise the mean.
double headline_ms(const Candidate& candidate, bool first_token);
std::string hourly_cost(const Candidate& candidate);
std::string monthly_cost(const Candidate& candidate);
/// What a cost per million is of.
const char* priced_unit(const SizeRequest& request);
/// Sentences on the pick's extras, and on whether separating, speculating and owning pay.
std::vector<std::string> verdict_lines(const Sizing& sizing);

}  // namespace ridgeline
