#include "ridgeline/core/format.hpp"
#include "ridgeline/core/json_output.hpp"
#include "ridgeline/research/research.hpp"

namespace ridgeline {
namespace {

JsonOutput module_json(const ResearchModule& module) {
  JsonOutput commands = JsonOutput::array();
  for (const Command& command : module.commands) {
    JsonOutput options = JsonOutput::array();
    for (const Option& option : command.options)
      options.push_back(
          {{"name", option.name}, {"value", option.value_name}, {"help", option.help}});
    commands.push_back({{"name", command.name}, {"help", command.help}, {"options", options}});
  }
  return {{"schema", "ridgeline.module/1"}, {"name", module.name},
          {"paper", module.paper},          {"goal", module.goal},
          {"commands", commands},           {"aliases", module.aliases},
          {"warnings", JsonOutput::array()}};
}

}  // namespace

std::string render(const std::vector<ResearchModule>& modules, OutputFormat format, bool colour) {
  JsonOutput list = JsonOutput::array();
  Section table{.columns = {{"name"}, {"paper"}, {"goal"}}};
  Document document{
      {.title = "Research modules", .lines = {"'ridgeline research NAME' describes one."}}};
  for (const ResearchModule& module : modules) {
    list.push_back({{"name", module.name}, {"paper", module.paper}, {"goal", module.goal}});
    table.rows.push_back({module.name, module.paper, module.goal});
    document.push_back(
        {.title = module.name, .lines = {"Paper: " + module.paper, "Goal: " + module.goal}});
  }
  if (format == OutputFormat::Json)
    return json_text(
        {{"schema", "ridgeline.modules/1"}, {"modules", list}, {"warnings", JsonOutput::array()}});
  return format == OutputFormat::Csv ? to_csv(table) : render(document, format, colour);
}

std::string render(const ResearchModule& module, OutputFormat format, bool colour) {
  if (format == OutputFormat::Json) return json_text(module_json(module));
  Section table{.columns = {{"Command"}, {"Does"}}};
  Section examples{.title = "Examples"};
  for (const Command& command : module.commands) {
    table.rows.push_back({command.name, command.help});
    if (!command.example.empty()) examples.lines.push_back("ridgeline " + command.example);
  }
  if (format == OutputFormat::Csv) return to_csv(table);
  examples.lines.push_back(fmt::format("ridgeline research {} COMMAND --help", module.name));
  return render(
      {{.title = module.name, .lines = {"Paper: " + module.paper, "Goal: " + module.goal}},
       table,
       examples},
      format, colour);
}

Command research_command() {
  return {"research",
          "List the research modules, describe one, or run one of its commands",
          "research axonn solve resnet50.onnx --platform agx-orin",
          {{"NAME", "", "A module; its COMMAND and that command's options may follow"}},
          [](const Arguments& arguments) {
            return arguments.has("NAME") ? outcome_of(find_module(arguments.text("NAME")))
                                         : outcome_of(discover_modules());
          }};
}

}  // namespace ridgeline
