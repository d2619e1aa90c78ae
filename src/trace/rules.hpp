#pragma once

#include <array>
#include <span>

#include "ridgeline/trace/call.hpp"

namespace ridgeline::trace {

/// `ops` are space-separated, in the aten namespace unless they name another. Each also stands for
/// its in-place form.
struct Rule {
  std::string_view ops;
  void (*apply)(Call&);
  Function function = Function::None;
};

std::span<const Rule> elementwise_rules();
std::span<const Rule> layout_rules();
std::span<const Rule> product_rules();
std::span<const Rule> reduction_rules();

}  // namespace ridgeline::trace
