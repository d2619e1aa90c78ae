#pragma once

#include "ridgeline/commands/arguments.hpp"

namespace ridgeline {

/// The shell line that runs `command` with these arguments. It lacks the flags in `without`, which
/// spaces separate, and those that only say how to print. FILE stands for what Python held.
std::string command_line(std::string_view command, const Arguments& arguments,
                         std::string_view without);

}  // namespace ridgeline
