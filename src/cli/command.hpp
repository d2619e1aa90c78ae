#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "ridgeline/model/model.hpp"
#include "ridgeline/report/document.hpp"

namespace ridgeline::cli {

/// Commands describe their options as data, so that only one file compiles the parser.
struct Option {
  enum class Takes : std::uint8_t { Nothing, One, Counts };
  std::string name;  ///< "--device", or "MODEL" for a positional argument.
  std::string value_name;
  std::string help;
  Takes takes = Takes::One;
  bool required = false;
};

struct Arguments {
  std::map<std::string, std::vector<std::string>> values;
  OutputFormat format = OutputFormat::Table;
  bool colour = false;

  const std::vector<std::string>& all(const std::string& name) const { return values.at(name); }
  bool has(const std::string& name) const { return !all(name).empty(); }
  std::string text(const std::string& name) const { return has(name) ? all(name).back() : ""; }
};

struct Command {
  std::string name;
  std::string help;
  std::vector<Option> options;
  /// Returns what to print.
  std::function<std::string(const Arguments&)> run;
};

Command analyze_command();
Command inspect_command();
Command devices_command();

/// MODEL and the options that say which step of it is meant.
std::vector<Option> model_options();
/// Loads the model that those options describe.
Model load_model(const Arguments& arguments, bool source_nodes = false);

void print_warnings(const std::vector<std::string>& warnings);

}  // namespace ridgeline::cli
