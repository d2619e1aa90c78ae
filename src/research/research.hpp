#pragma once

#include "ridgeline/commands/command.hpp"

namespace ridgeline {

/// A paper's method, as its manifest describes it. Its library is loaded when a command is run.
struct ResearchModule {
  std::string name;
  std::string paper;
  std::string goal;
  std::string folder;
  std::vector<Command> commands;
  /// Other names of commands, such as those of the functions behind them.
  std::map<std::string, std::string> aliases;
  /// What it needs and this machine lacks, and the command that installs that. Empty if nothing.
  std::string missing;
  std::string install;

  /// Throws if there is none of that name.
  const Command& command(const std::string& wanted) const;
};

/// A module that exists, but whose requirement is not installed.
struct MissingRequirement : Error {
  using Error::Error;
};

/// The usable modules on RIDGELINE_MODULE_PATH and beside the library, by name. Those that are left
/// out are logged at the info level.
std::vector<ResearchModule> discover_modules();

/// Throws `MissingRequirement` if it cannot be used, and `Error` if there is none.
ResearchModule find_module(const std::string& name);

std::string render(const std::vector<ResearchModule>& modules, OutputFormat format,
                   bool colour = false);
/// Its help.
std::string render(const ResearchModule& module, OutputFormat format, bool colour = false);

/// Lists the modules, or describes one. The program runs a module's commands itself.
Command research_command();

}  // namespace ridgeline
