#pragma once

#include <string>
#include <vector>

#include "ridgeline/serving/size.hpp"

namespace ridgeline {

/// Shell lines, with comments, that send one replica of `candidate` its share of the traffic and
/// fit the result. Unless `serves_own_checkpoint`, the model is left as MODEL.
std::vector<std::string> benchmark_lines(const SizeRequest& request, const Traffic& traffic,
                                         const Candidate& candidate, bool serves_own_checkpoint);

}  // namespace ridgeline
