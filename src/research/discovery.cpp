#include <dlfcn.h>

#include <algorithm>
#include <filesystem>

#include "ridgeline/core/file.hpp"
#include "ridgeline/core/format.hpp"
#include "ridgeline/core/log.hpp"
#include "ridgeline/core/process.hpp"
#include "ridgeline/research/module.hpp"
#include "ridgeline/research/research.hpp"

namespace ridgeline {
namespace {

// The folder of each module by name; the first found wins. A relative entry would make the current
// directory a source of code, and is passed over.
std::map<std::string, std::string> module_folders() {
  std::map<std::string, std::string> folders;
  const std::string path = environment("RIDGELINE_MODULE_PATH");
  const std::string own = library_folder() + "/ridgeline/research";
  auto places = split(path, ':');
  places.emplace_back(own);
  for (const auto place : places) {
    if (!place.starts_with('/')) {
      if (!place.empty())
        log(LogLevel::Warning,
            fmt::format("RIDGELINE_MODULE_PATH has '{}', which is not absolute and is not searched",
                        place));
      continue;
    }
    std::error_code missing;
    for (const auto& entry : std::filesystem::directory_iterator(place, missing)) {
      if (is_file(entry.path() / "module.json"))
        folders.emplace(canonical_name(entry.path().filename().string()), entry.path());
    }
  }
  return folders;
}

// Asks where the package is, which does not import it.
bool has_python_package(const std::string& name) {
  const std::string python = find_python();
  if (!is_file(python)) return false;
  Process probe({python, "-c",
                 "import sys; del sys.path[0]; import importlib.util as u; "
                 "print(u.find_spec(sys.argv[1]) is not None)",
                 name});
  return probe.read_line(30) == "True";
}

std::string missing_requirement(const Json& requirements) {
  for (const Json& item : requirements.items()) {
    item.allow_only("program python");
    if (item["program"] && find_program(item["program"].text()).empty())
      return "the program " + item["program"].text();
    if (item["python"] && !has_python_package(item["python"].text()))
      return "the Python package " + item["python"].text();
  }
  return "";
}

Outcome call_module(const std::string& library, const std::string& command,
                    const Arguments& arguments) {
  // It is never unloaded, since what it returns holds its code.
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = handle == nullptr ? nullptr : dlsym(handle, "ridgeline_module_v1");
  if (entry == nullptr)
    throw Error(fmt::format("cannot load the module: {}", dlerror()),
                "build it again with this version of Ridgeline");
  Outcome outcome;
  reinterpret_cast<decltype(&ridgeline_module_v1)>(entry)(command.c_str(), &arguments, &outcome);
  if (!outcome.render)
    throw Error(fmt::format("{} gave no result for '{}'", library, command),
                "make its manifest and its code list the same commands");
  return outcome;
}

Command read_command(const Json& object, const std::string& library) {
  object.allow_only("name function help example groups options writes_folder");
  std::vector<Option> own;
  for (const Json& item : object["options"].items()) {
    item.allow_only("name value help required");
    const std::string& name = item["name"].text();
    own.push_back(
        {name.starts_with("--") ? canonical_name(name) : name, item["value"].text_or(""),
         item["help"].text(),
         item["value"] || !name.starts_with("--") ? Option::Takes::One : Option::Takes::Nothing,
         item["required"].flag_or(false)});
  }
  const std::string name = object["name"].text();
  return {
      name,
      object["help"].text(),
      object["example"].text_or(""),
      option_groups(join(object["groups"].texts(), " "), own),
      [=](const Arguments& arguments) { return call_module(library, name, arguments); },
      object["writes_folder"].flag_or(false) ? Command::Output::Folder : Command::Output::Result};
}

ResearchModule read_module(const std::string& folder) {
  const Json manifest = Json::load(folder + "/module.json");
  manifest.require_schema("ridgeline.module/1");
  manifest.allow_only("schema paper goal requires install commands");
  ResearchModule module{.name = file_name(folder),
                        .paper = manifest["paper"].text(),
                        .goal = manifest["goal"].text(),
                        .folder = folder,
                        .missing = missing_requirement(manifest["requires"])};
  module.install =
      manifest["install"].text_or(fmt::format("pip install 'ridgeline[{}]'", module.name));
  for (const Json& item : manifest["commands"].items()) {
    module.commands.push_back(
        read_command(item, fmt::format("{}/libridgeline_{}.so", folder, module.name)));
    if (item["function"]) module.aliases[item["function"].text()] = module.commands.back().name;
  }
  return module;
}

}  // namespace

const Command& ResearchModule::command(const std::string& wanted) const {
  std::string target = canonical_name(wanted);
  for (const auto& [alias, meant] : aliases)
    target = canonical_name(alias) == target ? canonical_name(meant) : target;
  std::vector<std::string> names;
  for (const Command& candidate : commands) {
    if (canonical_name(candidate.name) == target) return candidate;
    names.push_back(candidate.name);
  }
  throw UsageError(fmt::format("{} has no command '{}'", name, wanted),
                   fmt::format("{}choose from {}", did_you_mean(wanted, names), join(names)));
}

std::vector<ResearchModule> discover_modules() {
  std::vector<ResearchModule> modules;
  for (const auto& [name, folder] : module_folders()) {
    try {
      modules.push_back(find_module(name));
    } catch (const Error& error) {
      log(LogLevel::Info,
          fmt::format("{} is left out: {}; {}", name, error.what(), error.remedy()));
    }
  }
  return modules;
}

ResearchModule find_module(const std::string& name) {
  const auto folders = module_folders();
  const auto found = folders.find(canonical_name(name));
  if (found == folders.end()) {
    std::vector<std::string> names;
    for (const auto& entry : folders) names.push_back(entry.first);
    throw UsageError(fmt::format("there is no research module '{}'", name),
                     did_you_mean(name, names) + "'ridgeline research' lists them");
  }
  ResearchModule module = read_module(found->second);
  if (!module.missing.empty())
    throw MissingRequirement(fmt::format("{} needs {}", module.name, module.missing),
                             "run: " + module.install);
  return module;
}

}  // namespace ridgeline
