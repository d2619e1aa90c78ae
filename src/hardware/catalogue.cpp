#include <algorithm>

#include "ridgeline/core/file.hpp"
#include "ridgeline/core/format.hpp"
#include "ridgeline/hardware/device.hpp"
#include "ridgeline/hardware/device_file.hpp"

namespace ridgeline {
namespace {

Json parse_catalogue() {
  constexpr std::string_view text =
#include "embedded/devices.json.inc"
      ;
  return Json::parse(text, "data/devices.json");
}

// The catalogue spells each shared source and note out once, and devices cite them by key.
void spell_out(std::vector<std::string>& texts, const Json& table) {
  for (std::string& text : texts) text = table[text].text_or(text);
}

// An entry is a device file's object. Each of its `variants` is that device with keys replaced.
std::vector<Device> read_catalogue_entry(const Json& catalogue, const Json& entry) {
  Device base;
  for (const auto& [key, value] : entry.members()) {
    if (key != "variants") set_device_field(base, key, value);
  }
  spell_out(base.sources, catalogue["sources"]);
  spell_out(base.notes, catalogue["notes"]);
  std::vector<Device> devices{base};
  base.aliases.clear();
  for (const Json& variant : entry["variants"].items()) {
    Device& device = devices.emplace_back(base);
    for (const auto& [key, value] : variant.members()) set_device_field(device, key, value);
  }
  return devices;
}

bool entry_answers_to(const Json& entry, const std::string& name) {
  const auto is_name = [&](const Json& text) { return text.text() == name; };
  return is_name(entry["name"]) || std::ranges::any_of(entry["aliases"].items(), is_name) ||
         std::ranges::any_of(entry["variants"].items(),
                             [&](const Json& variant) { return entry_answers_to(variant, name); });
}

// Reads only the entry that is asked for, since this is on the path of every command.
std::optional<Device> find_in_catalogue(const std::string& name) {
  const Json catalogue = parse_catalogue();
  for (const Json& entry : catalogue["devices"].items()) {
    if (!entry_answers_to(entry, name)) continue;
    for (const Device& device : read_catalogue_entry(catalogue, entry)) {
      if (device.name == name || std::ranges::count(device.aliases, name) > 0) return device;
    }
  }
  return std::nullopt;
}

Error unknown_device(const std::string& name) {
  std::vector<std::string> names;
  for (const Device& device : device_catalogue()) {
    names.push_back(device.name);
    names.insert(names.end(), device.aliases.begin(), device.aliases.end());
  }
  return {
      fmt::format("unknown device '{}'", name),
      did_you_mean(name, names) + "run `ridgeline devices` for the list, or give a device file"};
}

}  // namespace

const std::vector<Device>& device_catalogue() {
  static const std::vector<Device> devices = [] {
    std::vector<Device> all;
    const Json catalogue = parse_catalogue();
    for (const Json& entry : catalogue["devices"].items()) {
      for (Device& device : read_catalogue_entry(catalogue, entry))
        all.push_back(std::move(device));
    }
    return all;
  }();
  return devices;
}

Device find_device(const std::string& name_or_file) {
  const bool is_path = contains(name_or_file, "/") || name_or_file.ends_with(".json");
  if (!is_path) {
    if (auto device = find_in_catalogue(replace_all(canonical_name(name_or_file), " ", "-"))) {
      return *std::move(device);
    }
    if (!is_file(name_or_file)) throw unknown_device(name_or_file);
  }
  return read_device(Json::load(name_or_file));
}

}  // namespace ridgeline
