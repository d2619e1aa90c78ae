#include "ridgeline/hardware/device_file.hpp"

#include <algorithm>
#include <array>

#include "ridgeline/checkpoint/ggml_types.hpp"
#include "ridgeline/core/file.hpp"
#include "ridgeline/core/format.hpp"
#include "ridgeline/core/json_fields.hpp"

namespace ridgeline {
namespace {

constexpr std::string_view device_schema = "ridgeline.device/1";

Error unknown_device_key(const Json& value, std::string_view key,
                         const std::vector<std::string>& known) {
  return value.error("is not a known key",
                     fmt::format("{}the keys here are {}", did_you_mean(key, known), join(known)));
}

// The limits are far beyond any real device. They catch a figure given in the wrong unit, and keep
// every time that is derived from it finite.
double device_rate(const Json& value) { return value.between(1e-6, 1e8); }

Count device_capacity(const Json& value, double unit_bytes) {
  return Count::round(value.between(0.001, 1e9) * unit_bytes);
}

// Labels are printed in tables, so they may not hold control characters.
const std::string& device_label(const Json& value) {
  const std::string& text = value.text();
  const auto is_control = [](unsigned char c) { return c < 0x20 || c == 0x7f; };
  if (text.empty() || std::ranges::any_of(text, is_control)) {
    throw value.unexpected("one line of text");
  }
  return text;
}

std::vector<std::string> device_labels(const Json& list) {
  std::vector<std::string> labels;
  for (const Json& item : list.items()) labels.push_back(device_label(item));
  return labels;
}

std::string read_vendor(const Json& value) {
  std::string vendor = canonical_name(value.text());
  const std::vector<std::string> known{"nvidia", "amd", "intel", "google", "apple", "cpu"};
  if (std::ranges::count(known, vendor) > 0) return vendor;
  throw value.error(
      fmt::format("is '{}', for which no engine is listed", printable(vendor)),
      fmt::format("{}choose from {}, or leave it out", did_you_mean(vendor, known), join(known)));
}

std::map<DType, double> read_peaks(const Json& object) {
  std::map<DType, double> peaks;
  for (const auto& [key, value] : object.members()) {
    const auto dtype = find_dtype(key);
    if (!dtype || !(is_float(*dtype) || is_integer(*dtype))) {
      throw unknown_device_key(value, key,
                               {"fp64", "fp32", "fp16", "bf16", "fp8", "fp4", "int8", "int4"});
    }
    if (!peaks.emplace(*dtype, device_rate(value)).second) {
      throw value.error(fmt::format("gives the {} peak again", name_of(*dtype)), "keep only one");
    }
  }
  return peaks;
}

Link read_link(const Json& object) {
  if (!object) return {};
  object.allow_only("kind bandwidth_gb_per_s");
  return {object["kind"] ? device_label(object["kind"]) : "",
          device_rate(object["bandwidth_gb_per_s"])};
}

System read_system(const Json& object) {
  System system;
  if (!object) return system;
  object.allow_only("gpus_per_node gpus_per_domain network_gb_per_s");
  system.gpus_per_node = object["gpus_per_node"].count_or(system.gpus_per_node);
  system.gpus_per_domain = object["gpus_per_domain"].count_or(system.gpus_per_node);
  if (object["network_gb_per_s"]) system.network_gb_per_s = device_rate(object["network_gb_per_s"]);
  return system;
}

// What is left out stays as it was.
Efficiency read_efficiency(const Json& object, Efficiency efficiency) {
  object.allow_only("compute bandwidth launch_us calibrated");
  if (object["compute"]) efficiency.compute = object["compute"].between(0.001, 1);
  if (object["bandwidth"]) efficiency.bandwidth = object["bandwidth"].between(0.001, 1);
  if (object["launch_us"]) efficiency.launch_us = object["launch_us"].between(0, 1e6);
  efficiency.calibrated = object["calibrated"].flag_or(false);
  return efficiency;
}

LlamaRates read_llama_rates(const Json& object) {
  object.allow_only("launch_us decode_flop_ps prompt_flop_ps weight_ps");
  LlamaRates rates{object["launch_us"].between(0, 1e6), object["decode_flop_ps"].between(0, 1e9),
                   object["prompt_flop_ps"].between(0, 1e9)};
  for (const auto& [type, times] : object["weight_ps"].members()) {
    const std::vector<Json> items = times.items();
    if (checkpoint::find_ggml_type(type) == nullptr || items.size() != LlamaRates::rows.size())
      throw times.unexpected("three times, under the name of a ggml type such as Q4_K");
    for (std::size_t i = 0; i < items.size(); ++i) rates.weight_ps[type][i] = device_rate(items[i]);
  }
  if (rates.weight_ps.empty()) throw object["weight_ps"].unexpected("times by ggml type");
  return rates;
}

void llama_rates_fields(JsonFields& f, const LlamaRates& rates) {
  f.named("LlamaRates", "What `calibrate` timed of the installed llama.cpp.");
  f("launch_us", rates.launch_us, "The fixed time of each kernel.");
  f("decode_flop_ps", rates.decode_flop_ps, "Picoseconds for each FLOP of attention.");
  f("prompt_flop_ps", rates.prompt_flop_ps, "The same while a prompt is read.");
  f("weight_ps", rates.weight_ps, "By ggml type: for each weight, with 1, 8 and 128 tokens.");
}

void require_device_fields(const Json& object, const Device& device) {
  if (device.peak_tflops.empty()) {
    throw object["peak_tflops"].unexpected(R"(an object of dense peaks such as {"bf16": 989})");
  }
  if (device.memory_gb_per_s == 0) throw object["memory_gb_per_s"].unexpected("a number above 0");
  const auto sizes = std::ranges::count_if(std::array{"memory_bytes", "memory_mib", "memory_gib"},
                                           [&](const char* key) { return object[key].exists(); });
  if (sizes != 1) {
    throw object.error(sizes == 0 ? "gives no memory capacity" : "gives the memory capacity twice",
                       "set exactly one of memory_bytes, memory_mib and memory_gib");
  }
}

void link_fields(JsonFields& f, const Link& link) {
  f.named("Link", "The connection to other devices of the same kind.");
  f.when(!link.kind.empty(), [&] { f("kind", link.kind, "Such as nvlink or xgmi."); });
  f("bandwidth_gb_per_s", link.bandwidth_gb_per_s, "The device's total in one direction.");
}

void system_fields(JsonFields& f, const System& system) {
  f.named("System", "The machines that such devices are usually installed in.");
  f("gpus_per_node", system.gpus_per_node, "In one host.");
  f("gpus_per_domain", system.gpus_per_domain, "That reach each other over their own link.");
  f("network_gb_per_s", system.network_gb_per_s, "Between domains, for each GPU.");
}

void efficiency_fields(JsonFields& f, const Efficiency& efficiency) {
  f.named("Efficiency", "How close kernels come to the datasheet.");
  f("compute", efficiency.compute, "The share of the peak FLOP rate that is reached.");
  f("bandwidth", efficiency.bandwidth, "The share of the memory bandwidth that is reached.");
  f("launch_us", efficiency.launch_us, "The fixed time of each kernel.");
  f("calibrated", efficiency.calibrated,
    "Whether these were fitted to measurements of this device.");
}

}  // namespace

void set_device_field(Device& device, std::string_view key, const Json& value) {
  if (key == "name") {
    device.name = device_label(value);
  } else if (key == "title") {
    device.title = device_label(value);
  } else if (key == "kernels_of") {
    device.kernels_of = value ? hyphenated(device_label(value)) : "";
  } else if (key == "vendor") {
    device.maker.vendor = value ? read_vendor(value) : "";
  } else if (key == "compute_capability") {
    device.maker.compute_capability = value ? value.between(1, 30) : 0;
  } else if (key == "aliases") {
    device.aliases = device_labels(value);
  } else if (key == "peak_tflops") {
    device.peak_tflops = read_peaks(value);
  } else if (key == "strict_fp32_tflops") {
    device.strict_fp32_tflops = value ? device_rate(value) : 0;
  } else if (key == "memory_bytes") {
    device.memory_bytes = value.count();
  } else if (key == "memory_mib") {
    device.memory_bytes = device_capacity(value, 0x1p20);
  } else if (key == "memory_gib") {
    device.memory_bytes = device_capacity(value, 0x1p30);
  } else if (key == "memory_gb_per_s") {
    device.memory_gb_per_s = device_rate(value);
  } else if (key == "link") {
    device.link = read_link(value);
  } else if (key == "system") {
    device.system = read_system(value);
  } else if (key == "tdp_w") {
    device.tdp_w = value ? value.between(0, 1e6) : 0;
  } else if (key == "compute_units") {
    device.compute_units = value.count_or(0, 0);
  } else if (key == "efficiency") {
    device.efficiency = read_efficiency(value, device.efficiency);
    device.efficiency_by_type.clear();
  } else if (key == "sources") {
    device.sources = device_labels(value);
  } else if (key == "notes") {
    device.notes = device_labels(value);
  } else if (key == "caveat") {
    device.caveat = value ? device_label(value) : "";
  } else if (key == "llama_rates") {
    device.llama_rates = value ? std::optional(read_llama_rates(value)) : std::nullopt;
  } else if (key == "parts") {
    for (const Json& part : value.items()) device.parts.push_back(read_device(part));
    check_parts(device.parts);
  } else {
    throw unknown_device_key(value, key, {"schema",          "name",          "title",
                                          "aliases",         "peak_tflops",   "strict_fp32_tflops",
                                          "memory_bytes",    "memory_mib",    "memory_gib",
                                          "memory_gb_per_s", "link",          "system",
                                          "tdp_w",           "compute_units", "efficiency",
                                          "kernels_of",      "vendor",        "compute_capability",
                                          "sources",         "notes",         "caveat",
                                          "llama_rates",     "parts"});
  }
}

Device read_device(const Json& object) {
  if (!object.is_object()) throw object.unexpected("an object that describes one device");
  object.require_schema(device_schema);
  const std::string file = file_name(object.file());
  Device device{.name = printable(file.substr(0, file.rfind(".json")))};
  for (const auto& [key, value] : object.members()) {
    // Every result that Ridgeline prints has `warnings`, and a printed device must read back.
    if (key != "schema" && key != "warnings") set_device_field(device, key, value);
  }
  require_device_fields(object, device);
  if (device.title.empty()) device.title = device.name;
  return device;
}

void fields(JsonFields& f, const Device& device) {
  f.named("Device", "`to_dict()` gives the content of a device file.");
  f("schema", device_schema);
  f("name", device.name);
  f("title", device.title, "As printed, where `name` is as typed.");
  f("aliases", device.aliases, "Other names that find it.");
  f.when(!device.maker.vendor.empty(), [&] { f("vendor", device.maker.vendor); });
  f.when(device.maker.compute_capability > 0, [&] {
    f("compute_capability", device.maker.compute_capability, "Of an NVIDIA GPU, as in 8.9.");
  });
  f("peak_tflops", device.peak_tflops, "Dense matrix peaks, by dtype.");
  f.when(device.strict_fp32_tflops > 0, [&] {
    f("strict_fp32_tflops", device.strict_fp32_tflops,
      "Where the FP32 peak is that of TF32, the one without it.");
  });
  f("memory_bytes", device.memory_bytes, "Its capacity.");
  f("memory_gb_per_s", device.memory_gb_per_s);
  const bool linked = device.link.bandwidth_gb_per_s > 0;
  f.object("link", linked ? std::optional(device.link) : std::nullopt, link_fields,
           "None if it has no link to other devices.");
  f.when(device.system != System(), [&] { f.object("system", device.system, system_fields); });
  f.or_null("tdp_w", device.tdp_w,
            "Its thermal design power, or power limit; None if that is not known.");
  f.or_null("compute_units", device.compute_units,
            "Its streaming multiprocessors, compute units or cores; None if that is not known.");
  f.object("efficiency", device.efficiency, efficiency_fields);
  f.when(!device.kernels_of.empty(), [&] {
    f("kernels_of", device.kernels_of,
      "A device of the same chip, whose fitted coefficients it borrows.");
  });
  f("sources", device.sources, "Where its figures come from.");
  f("notes", device.notes);
  f.when(!device.caveat.empty(),
         [&] { f("caveat", device.caveat, "A warning for every time on it."); });
  f.when(device.llama_rates.has_value(), [&] {
    f.object("llama_rates", device.llama_rates.value_or(LlamaRates()), llama_rates_fields);
  });
  f.when(!device.parts.empty(), [&] {
    JsonOutput parts = JsonOutput::array();
    for (const Device& part : device.parts) parts.push_back(json_of_fields(part));
    f.typed("parts", parts, "list[dict[str, Any]]", "Of a machine: its cards, and last its CPU.");
  });
}

std::string to_json(const Device& device) { return json_text(json_of_fields(device)); }

}  // namespace ridgeline
