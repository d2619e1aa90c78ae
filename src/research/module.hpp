// What a research module's library includes. See docs/research-modules.md.
#pragma once

#include "ridgeline/commands/command.hpp"

/// The one function that a module defines. It runs one of the commands in its manifest, and may
/// throw `ridgeline::Error`. The number changes whenever these types do.
extern "C" void ridgeline_module_v1(const char* command, const ridgeline::Arguments* arguments,
                                    ridgeline::Outcome* outcome);
