#include <unistd.h>

#include <CLI/CLI.hpp>

#include "ridgeline/cli/command.hpp"
#include "ridgeline/core/file.hpp"
#include "ridgeline/core/format.hpp"
#include "ridgeline/core/log.hpp"
#include "ridgeline/core/version.hpp"

namespace ridgeline::cli {
namespace {

constexpr int failure_status = 1;
constexpr int usage_status = 2;

struct UsageError : Error {
  using Error::Error;
  explicit UsageError(const Error& error) : Error(error) {}
};

std::vector<Option> common_options() {
  return {{"--format", "FORMAT", "table, markdown, csv, json or html"},
          {"-o,--output", "FILE", "Write to this file; its extension picks the format"},
          {"--log-level", "LEVEL", "debug, info, warning (the default) or error"},
          {"-v,--verbose", "", "The same as --log-level info", Option::Takes::Nothing}};
}

bool is_number_like(const std::string& word) {
  const std::size_t first = word.starts_with('-') ? 1 : 0;
  return word.size() > first && std::isdigit(static_cast<unsigned char>(word[first])) != 0 &&
         word.find_first_not_of("0123456789kKmM.,-") == std::string::npos;
}

// Gives flags their canonical spelling, and joins a list of counts into one word, so that MODEL
// may follow it. Throws for a flag that no option has.
std::vector<std::string> normalised(std::span<char*> words, const std::vector<Option>& options) {
  std::vector<std::string> known{"--help", "--version"};
  for (const Option& option : options)
    known.push_back(option.name.substr(option.name.find(',') + 1));
  std::vector<std::string> result;
  bool flags_ended = false;
  for (std::size_t i = 0; i < words.size(); ++i) {
    std::string word = words[i];
    flags_ended |= word == "--";
    if (!flags_ended && word.starts_with("--")) {
      const std::string flag = canonical_name(word.substr(0, word.find('=')));
      if (std::ranges::find(known, flag) == known.end()) {
        throw UsageError(fmt::format("there is no option {}", flag),
                         did_you_mean(flag, known) + "see --help");
      }
      word.replace(0, flag.size(), flag);
      const auto option = std::ranges::find(options, flag, &Option::name);
      if (option != options.end() && option->takes == Option::Takes::Counts) {
        while (i + 1 < words.size() && is_number_like(words[i + 1])) {
          word += fmt::format("{}{}",
                              !contains(word, "=")  ? "="
                              : word.ends_with(',') ? ""
                                                    : ",",
                              words[++i]);
        }
      }
    }
    result.push_back(std::move(word));
  }
  return result;
}

void declare(CLI::App& app, const Option& option, std::vector<std::string>& values) {
  if (option.takes == Option::Takes::Nothing) {
    app.add_flag_callback(option.name, [&values] { values.emplace_back(); }, option.help);
    return;
  }
  const auto keep = [&values](const CLI::results_t& results) {
    values = results;
    return true;
  };
  CLI::Option* declared = app.add_option(option.name, CLI::callback_t(keep), option.help);
  declared->type_name(option.value_name)->required(option.required);
  if (option.name.starts_with('-')) declared->take_all();
}

void apply_common_options(Arguments& arguments) {
  const std::vector<std::string> levels{"debug", "info", "warning", "error"};
  if (arguments.has("-v,--verbose")) set_log_level(LogLevel::Info);
  if (arguments.has("--log-level")) {
    const auto level = std::ranges::find(levels, canonical_name(arguments.text("--log-level")));
    if (level == levels.end()) {
      throw UsageError(fmt::format("'{}' is not a log level", arguments.text("--log-level")),
                       "choose from " + join(levels));
    }
    set_log_level(static_cast<LogLevel>(level - levels.begin()));
  }
  try {
    arguments.format = arguments.has("--format") ? parse_output_format(arguments.text("--format"))
                                                 : output_format_of(arguments.text("-o,--output"));
  } catch (const Error& error) {
    throw UsageError(error);
  }
  arguments.colour = !arguments.has("-o,--output") && wants_colour(STDOUT_FILENO);
}

void print(const std::string& text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw Error("cannot write to standard output", "check where it is sent");
  }
}

// Writing the result over one of the command's own inputs would lose that input.
void write_result(const Arguments& arguments, const std::string& result) {
  const std::string path = arguments.text("-o,--output");
  for (const auto& [name, values] : arguments.values) {
    if ((name != "MODEL" && name != "--device") || values.empty()) continue;
    if (same_file(values.back(), path) || same_file(values.back() + "/config.json", path)) {
      throw Error(fmt::format("-o names {}, which is an input", path), "write to another file");
    }
  }
  write_file(path, result);
}

void run(std::span<char*> words) {
  std::vector<Command> commands{analyze_command(), inspect_command(), devices_command()};
  CLI::App app("Ridgeline: what a model is, what it costs, and where it should run.", "ridgeline");
  const std::string version_line = fmt::format("ridgeline {}", version());
  app.set_version_flag("--version", version_line);
  std::vector<std::string> names;
  for (const Command& command : commands)
    names.push_back(app.add_subcommand(command.name, command.help)->get_name());

  // Only the command that was asked for has its options declared.
  const auto named = std::ranges::find_if(
      words, [&](const char* word) { return std::ranges::count(names, word) > 0; });
  if (named == words.end() && (words.empty() || words[0][0] != '-')) {
    throw UsageError(
        words.empty() ? "no command is given" : fmt::format("there is no command '{}'", words[0]),
        fmt::format("{}choose from {}, or see --help",
                    words.empty() ? "" : did_you_mean(words[0], names), join(names)));
  }
  const Command* command =
      named == words.end() ? nullptr : &*std::ranges::find(commands, *named, &Command::name);
  std::vector<Option> options;
  Arguments arguments;
  if (command != nullptr) {
    std::rotate(words.begin(), named, named + 1);
    options = command->options;
    for (const Option& option : common_options()) options.push_back(option);
    CLI::App& subcommand = *app.get_subcommand(command->name);
    subcommand.set_version_flag("--version", version_line);
    for (const Option& option : options) declare(subcommand, option, arguments.values[option.name]);
  }
  try {
    std::vector<std::string> reversed = normalised(words, options);
    std::ranges::reverse(reversed);
    app.parse(reversed);
  } catch (const CLI::CallForHelp&) {
    return print(app.help());
  } catch (const CLI::CallForVersion&) {
    return print(version_line + "\n");
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what(), "see --help");
  }
  if (command == nullptr) throw UsageError("no command is given", "choose from " + join(names));
  apply_common_options(arguments);
  const std::string result = command->run(arguments);
  arguments.has("-o,--output") ? write_result(arguments, result) : print(result);
}

int report(std::string_view cause, std::string_view remedy, int status) {
  log(LogLevel::Error, cause);
  log(LogLevel::Error, remedy, " help");
  return status;
}

}  // namespace
}  // namespace ridgeline::cli

int main(int argc, char** argv) {
  using namespace ridgeline::cli;
  try {
    run({argv + 1, argv + argc});
    return 0;
  } catch (const UsageError& error) {
    return report(error.what(), error.remedy(), usage_status);
  } catch (const ridgeline::Error& error) {
    return report(error.what(), error.remedy(), failure_status);
  } catch (const std::exception& error) {
    return report(error.what(), "this was not foreseen; please report it with the command line",
                  failure_status);
  }
}
