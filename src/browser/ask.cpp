// What web/worker.js calls. The words go through the program's own parser and commands.
#include <algorithm>
#include <array>

#include "ridgeline/cli/parser.hpp"
#include "ridgeline/commands/requests.hpp"
#include "ridgeline/core/format.hpp"
#include "ridgeline/core/json_output.hpp"

namespace ridgeline::browser {
namespace {

JsonOutput answer(const std::vector<std::string>& words) {
  static const std::array commands{analyze_command(), inspect_command(), size_command(),
                                   simulate_command(), devices_command()};
  const auto command = std::ranges::find(commands, words.at(0), &Command::name);
  if (command == commands.end())
    throw UsageError(words[0] + " does not run in a browser", "install Ridgeline for it");
  const auto [arguments, text] =
      cli::parse(*command, "ridgeline " + command->name, std::span(words).subspan(1));
  if (!text.empty()) return {{"format", "table"}, {"text", text}};
  for (const auto& option : arguments.values) {
    if (option.first == "--output" || option.first.starts_with("--save-"))
      throw UsageError(option.first + " writes a file, which a page cannot",
                       "leave it out, or run the command in a terminal");
  }
  const OutputFormat format = arguments.has("--format")
                                  ? parse_output_format(arguments.text("--format"))
                                  : OutputFormat::Html;
  const Outcome outcome = command->run(arguments);
  return {{"format", name_of(format)},
          {"text", outcome.render(format, false)},
          {"warnings", outcome.warnings}};
}

JsonOutput answer_or_refusal(const std::vector<std::string>& words) {
  try {
    return answer(words);
  } catch (const Error& error) {
    return {{"error", error.what()}, {"help", error.remedy()}};
  } catch (const std::bad_alloc&) {
    return {{"error", "the browser has not enough memory"},
            {"help", "run the command in a terminal"}};
  } catch (const std::exception& error) {
    return {{"error", error.what()},
            {"help", "this was not foreseen; please report it with the page's address"}};
  }
}

}  // namespace
}  // namespace ridgeline::browser

/// Takes a command's words as a JSON list. Gives a JSON object, which lasts until the next call:
/// "format", "text" and "warnings", or else "error" and "help".
extern "C" const char* ridgeline_ask(const char* words) {
  using namespace ridgeline;
  static std::string reply;
  reply = json_text(
      browser::answer_or_refusal(JsonOutput::parse(words).get<std::vector<std::string>>()));
  return reply.c_str();
}
