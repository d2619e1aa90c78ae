// For source files only: headers stay free of fmt, so that users of the library do not need it.
#pragma once

#include <fmt/format.h>

#include "ridgeline/core/count.hpp"
#include "ridgeline/core/error.hpp"
#include "ridgeline/core/text.hpp"

template <>
struct fmt::formatter<ridgeline::Count> {
  static constexpr auto parse(format_parse_context& context) { return context.begin(); }
  static auto format(ridgeline::Count count, format_context& context) {
    return fmt::format_to(context.out(), "{}", count.value());
  }
};

namespace ridgeline {

template <typename Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!std::exchange(first, false)) text += separator;
    text += fmt::format("{}", item);
  }
  return text;
}

}  // namespace ridgeline
