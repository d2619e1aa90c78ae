#include "ridgeline/core/count.hpp"

#include <charconv>
#include <cmath>

#include "ridgeline/core/format.hpp"

namespace ridgeline {

void Count::out_of_range() {
  throw Error("a count overflows: it does not lie between 0 and 2^63 - 1",
              "check the model's dimensions, and use fewer tokens or a smaller batch");
}

Count Count::round(double value) {
  if (!(value >= 0 && value < 0x1p63)) out_of_range();
  return std::llround(value);
}

Count parse_count(std::string_view text, std::string_view what) {
  std::int64_t number = 0;
  const char* last = text.data() + text.size();
  const auto [end, problem] = std::from_chars(text.data(), last, number);
  const std::string suffix = canonical_name({end, last});
  const int shift = suffix == "k" ? 10 : suffix == "m" ? 20 : 0;
  if (problem == std::errc::result_out_of_range || number > (INT64_MAX >> shift)) {
    throw Error(fmt::format("{} is {}, which overflows", what, text), "use a smaller number");
  }
  if (problem != std::errc() || number < 0 || (shift == 0 && !suffix.empty())) {
    throw Error(fmt::format("{} is '{}', which is not a count", what, text),
                "give a whole number that is not negative, such as 512, 32k or 1m");
  }
  return number << shift;
}

}  // namespace ridgeline
