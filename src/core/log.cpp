#include "ridgeline/core/log.hpp"

#include <unistd.h>

#include <array>
#include <atomic>

#include "ridgeline/core/format.hpp"

namespace ridgeline {
namespace {
std::atomic<LogLevel> log_threshold = LogLevel::Warning;
}

void set_log_level(LogLevel level) { log_threshold = level; }

LogLevel log_level() { return log_threshold; }

bool wants_colour(int descriptor) {
  return isatty(descriptor) != 0 && environment("NO_COLOR").empty() &&
         environment("TERM") != "dumb";
}

void log(LogLevel level, std::string_view message, std::string_view label) {
  if (level < log_threshold) return;
  constexpr std::array names{"debug", "info", "warning", "error"};
  constexpr std::array colours{"2", "36", "1;33", "1;31"};
  const auto index = static_cast<std::size_t>(level);
  std::string head(label.empty() ? names[index] : label);
  if (wants_colour(STDERR_FILENO)) head = fmt::format("\x1b[{}m{}\x1b[0m", colours[index], head);
  std::fputs(fmt::format("{}: {}\n", head, printable(message)).c_str(), stderr);
}

}  // namespace ridgeline
