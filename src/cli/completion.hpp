#pragma once

#include "ridgeline/commands/command.hpp"

namespace ridgeline::cli {

/// Prints a script that completes these commands and their options. It refers to the list.
Command completion_command(const std::vector<Command>& commands);

}  // namespace ridgeline::cli
