#include "ridgeline/commands/command.hpp"

#include "ridgeline/commands/commands.hpp"
#include "ridgeline/commands/effort.hpp"
#include "ridgeline/commands/families.hpp"
#include "ridgeline/commands/requests.hpp"
#include "ridgeline/core/format.hpp"
#include "ridgeline/core/json_fields.hpp"

namespace ridgeline {

std::vector<Command> core_commands() {
  return {analyze_command(),   inspect_command(), size_command(),      simulate_command(),
          fit_command(),       plan_command(),    schedule_command(),  repair_command(),
          profile_command(),   build_command(),   run_command(),       compare_command(),
          calibrate_command(), devices_command(), platforms_command(), families_command()};
}

std::vector<Option> option_groups(const std::vector<std::string>& names, std::vector<Option> own) {
  OptionLister f{std::move(own)};
  BackendRequest backend;
  const auto add = [&](auto request) { fields(f, request); };
  const std::map<std::string, std::function<void()>> groups{
      {"general", [&] { add(GeneralRequest{}); }},
      {"model", [&] { add(ModelRequest{}); }},
      {"platform", [&] { add(PlatformRequest{}); }},
      {"limits", [&] { add(LimitsRequest{}); }},
      {"schedule", [&] { std::ranges::move(schedule_options(), std::back_inserter(f.options)); }},
      {"effort", [&] { add(EffortRequest{}); }},
      {"dla", [&] { dla_fields(f, backend); }},
      {"build",
       [&] {
         // The "limits" group has an --output too, for a file.
         std::erase_if(f.options, [](const Option& option) {
           return option.name == "--output" && option.keyword.empty();
         });
         f("output", std::string(), "The folder to build into", {.value = "DIR"});
         build_fields(f, backend);
       }},
      {"calibration", [&] { add(CalibrationOptions{}); }}};
  for (const std::string& name : names) {
    const auto group = groups.find(canonical_name(name));
    if (group == groups.end()) {
      throw Error(fmt::format("there is no option group '{}'", name),
                  "choose from " + join(std::views::keys(groups)));
    }
    group->second();
  }
  return std::move(f.options);
}

Effort effort_of(const Arguments& arguments) {
  return request_of<EffortRequest>(arguments).effort();
}

void apply_log_options(const Arguments& arguments) {
  const auto general = request_of<GeneralRequest>(arguments);
  if (general.verbose) set_log_level(LogLevel::Info);
  if (general.log_level) set_log_level(*general.log_level);
}

std::string describe_commands() {
  JsonOutput commands = JsonOutput::array();
  JsonOutput classes = JsonOutput::object();
  for (const Command& command : core_commands()) {
    if (command.describe_result == nullptr) continue;
    JsonOutput options = JsonOutput::array();
    for (const Option& option : option_groups({"general"}, command.options())) {
      if (option.keyword.empty()) continue;
      const bool is_folder = command.output == Command::Output::Folder && option.name == "--output";
      options.push_back({{"keyword", option.keyword},
                         {"type", option.python_type},
                         {"help", option.help},
                         {"flag", option.name},
                         {"positional", is_folder || !option.name.starts_with('-')},
                         {"required", option.required}});
    }
    JsonFields result(&classes);
    command.describe_result(result);
    commands.push_back({{"name", command.name},
                        {"help", command.help},
                        {"options", options},
                        {"result", result.finish()}});
  }
  return json_text({{"commands", commands}, {"classes", classes}});
}

}  // namespace ridgeline
