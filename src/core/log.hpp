#pragma once

#include <cstdint>
#include <string_view>

namespace ridgeline {

enum class LogLevel : std::uint8_t { Debug, Info, Warning, Error };

/// Messages below `level` are dropped. The level starts at `Warning`.
void set_log_level(LogLevel level);
LogLevel log_level();

/// Writes one line to standard error, with `label` in place of the level's name if given.
void log(LogLevel level, std::string_view message, std::string_view label = "");

/// Whether the file descriptor is a terminal on which the user has not turned colour off.
bool wants_colour(int descriptor);

}  // namespace ridgeline
