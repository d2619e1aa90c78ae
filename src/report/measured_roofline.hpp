#pragma once

#include "ridgeline/planner/cost_table.hpp"
#include "ridgeline/report/document.hpp"

namespace ridgeline {

/// One device of a cost table, and what to call it in a legend.
struct ProfiledDevice {
  const CostTable* table = nullptr;
  std::size_t device = 0;
  std::string series = {};
};

/// Each layer at the rate that its time gives, under the roofs of the tables' platforms. If no
/// table has its layers' FLOPs, it only says so.
Section measured_roofline(const std::vector<ProfiledDevice>& devices);

}  // namespace ridgeline
