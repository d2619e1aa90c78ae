#include "ridgeline/planner/cost_table.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/limits.hpp"
#include "ridgeline/planner/serial.hpp"
#include "ridgeline/planner/travel.hpp"

namespace ridgeline {
namespace {

constexpr std::string_view costs_schema = "ridgeline.costs/1";
constexpr std::size_t most_devices = 64;
constexpr auto basis_names =
    std::to_array<std::string_view>({"given", "estimated", "measured", "apportioned"});

// Far above any real cost, and low enough that no sum of them overflows.
double cost_figure(const Json& value) { return value.between(0, 1e12); }

// Python writes Infinity for a device that cannot run a layer.
bool is_finite_cost(const Json& value) {
  return value && !(value.is_text() && canonical_name(value.text()).starts_with("inf")) &&
         value.number() < 1e300;
}

Transition read_transition(const Json& object) {
  object.allow_only("from to time_base_ms time_per_mib_ms energy_base_mj energy_per_mib_mj");
  return {cost_figure(object["time_base_ms"]), cost_figure(object["time_per_mib_ms"]),
          cost_figure(object["energy_base_mj"]), cost_figure(object["energy_per_mib_mj"])};
}

void transition_fields(JsonFields& f, const Transition& transition) {
  f("time_base_ms", transition.time_base_ms);
  f("time_per_mib_ms", transition.time_per_mib_ms);
  f("energy_base_mj", transition.energy_base_mj);
  f("energy_per_mib_mj", transition.energy_per_mib_mj);
}

std::size_t listed_device(const CostTable& table, const std::string& name, const Json& place) {
  try {
    return table.device_index(name);
  } catch (const Error& error) {
    throw place.error("names a device that is not listed", error.remedy());
  }
}

// The members of an object whose keys are devices.
std::vector<Json> by_device(const CostTable& table, const Json& object) {
  std::vector<Json> values(table.devices.size());
  for (const auto& [name, value] : object.members())
    values[listed_device(table, name, value)] = value;
  return values;
}

void read_cost_devices(CostTable& table, const Json& object) {
  for (const Json& item : object["devices"].items()) {
    const std::string name = canonical_name(item.text());
    if (std::ranges::any_of(table.devices, [&](const CostDevice& other) {
          return canonical_name(other.name) == name;
        }))
      throw item.error("repeats an earlier device", "list each once");
    if (table.devices.size() == most_devices)
      throw item.error(fmt::format("is past the limit of {} devices", most_devices), "list fewer");
    table.devices.push_back({.name = item.text()});
  }
  if (table.devices.empty()) throw object["devices"].unexpected("a list of device names");
  const auto details = by_device(table, object["device_info"]);
  for (std::size_t d = 0; d < details.size(); ++d) {
    CostDevice& device = table.devices[d];
    details[d].allow_only(
        "kind node max_fragments memory_pool memory_bytes max_weight_bytes max_internal_bytes "
        "static_shapes from_host to_host variant_of needs_budget roof_tflops roof_gb_per_s");
    device.kind = canonical_name(details[d]["kind"].text_or(device.name));
    device.node = read_node_name(details[d]["node"]);
    device.max_fragments = details[d]["max_fragments"].count_or(0, 0);
    device.memory_pool = details[d]["memory_pool"].text_or(device.name);
    if (details[d]["memory_bytes"]) device.memory_bytes = details[d]["memory_bytes"].count(0);
    device.max_weight_bytes = details[d]["max_weight_bytes"].count_or(0, 0);
    device.max_internal_bytes = details[d]["max_internal_bytes"].count_or(0, 0);
    device.static_shapes = details[d]["static_shapes"].flag_or(device.kind == "dla");
    if (details[d]["roof_tflops"]) {
      device.roof_tflops = details[d]["roof_tflops"].positive_number();
      device.roof_gb_per_s = details[d]["roof_gb_per_s"].positive_number();
    }
    // One direction alone serves for both, as in a platform's links.
    const Json in = details[d]["from_host"];
    const Json out = details[d]["to_host"];
    if (in || out) device.host = {read_transition(in ? in : out), read_transition(out ? out : in)};
    if (const Json base = details[d]["variant_of"]) {
      device.variant_of = static_cast<std::uint32_t>(listed_device(table, base.text(), base));
      if (details[*device.variant_of]["variant_of"])
        throw base.error("names another variant", "name the device that both are variants of");
      device.needs_budget = details[d]["needs_budget"].flag_or(false);
    }
  }
}

CostLayer read_cost_layer(const CostTable& table, const Json& object) {
  CostLayer layer{.name = object["name"].text_or(fmt::format("layer {}", table.layers.size())),
                  .output_bytes = object["output_bytes"].count(0),
                  .nodes = object["nodes"].texts(),
                  .reads = object["reads"].texts(),
                  .precision = read_precision(object["precision"]),
                  .batch = object["batch"].count_or(0, 0),
                  .uncosted_nodes = object["uncosted_nodes"].count_or(0, 0),
                  .moved_bytes = object["moved_bytes"].count_or(0, 0),
                  .flops = object["counted_flops"].count_or(0, 0)};
  for (const auto& [name, size] : object["writes"].members())
    layer.writes.push_back({name, size.count(0)});
  if (!object["time_ms"]) throw object["time_ms"].unexpected("an object of times by device");
  const auto times = by_device(table, object["time_ms"]);
  const auto energies = by_device(table, object["energy_mj"]);
  const auto memory = by_device(table, object["memory_bytes"]);
  const auto precisions = by_device(table, object["runs_in"]);
  const auto errors = by_device(table, object["error"]);
  const auto bases = by_device(table, object["basis"]);
  for (const Json& reason : by_device(table, object["unsupported"]))
    layer.refusals.push_back(reason.text_or(""));
  for (std::size_t d = 0; d < times.size(); ++d) {
    auto& cost = layer.costs.emplace_back();
    if (is_finite_cost(times[d]) != is_finite_cost(energies[d])) {
      throw object.error(
          fmt::format("gives only one of time_ms and energy_mj for {}", table.devices[d].name),
          "give both, or neither if the device cannot run the layer");
    }
    if (!is_finite_cost(times[d])) continue;
    cost = LayerCost{cost_figure(times[d]), cost_figure(energies[d]), memory[d].count_or(0, 0),
                     read_precision(precisions[d]), read_basis(bases[d])};
    if (errors[d]) cost->error = cost_figure(errors[d]);
  }
  return layer;
}

// One size for them all, or sizes by name.
std::vector<NamedTensor> read_input_sizes(const Json& value) {
  if (value && !value.is_object()) return {{"input", value.count(0)}};
  std::vector<NamedTensor> inputs;
  for (const auto& [name, size] : value.members()) inputs.push_back({name, size.count(0)});
  return inputs;
}

void cost_device_fields(JsonFields& f, const CostDevice& device, const CostTable& table) {
  f("kind", device.kind);
  f("node", device.node);
  f("max_fragments", device.max_fragments);
  f("memory_pool", device.memory_pool);
  f("memory_bytes", device.memory_bytes);
  f("max_weight_bytes", device.max_weight_bytes);
  f("max_internal_bytes", device.max_internal_bytes);
  f("static_shapes", device.static_shapes);
  if (device.variant_of) {
    f("variant_of", table.devices[*device.variant_of].name);
    f("needs_budget", device.needs_budget);
  }
  if (device.roof_tflops > 0) {
    f("roof_tflops", device.roof_tflops);
    f("roof_gb_per_s", device.roof_gb_per_s);
  }
  if (!device.host) return;
  f.object("from_host", device.host->in, transition_fields);
  f.object("to_host", device.host->out, transition_fields);
}

std::vector<std::pair<std::string, Count>> sizes_of(const std::vector<NamedTensor>& tensors) {
  std::vector<std::pair<std::string, Count>> sizes;
  for (const NamedTensor& tensor : tensors) sizes.emplace_back(tensor.name, tensor.bytes);
  return sizes;
}

void cost_layer_fields(JsonFields& f, const CostLayer& layer, const CostTable& table) {
  const auto by_device = [&]<typename T>(T LayerCost::* figure) {
    std::vector<std::pair<std::string, T>> values;
    for (std::size_t d = 0; d < layer.costs.size(); ++d) {
      if (layer.costs[d]) values.emplace_back(table.devices[d].name, *layer.costs[d].*figure);
    }
    return values;
  };
  std::vector<std::pair<std::string, std::string>> refusals;
  for (std::size_t d = 0; d < layer.refusals.size(); ++d) {
    if (!layer.costs[d] && !layer.refusals[d].empty())
      refusals.emplace_back(table.devices[d].name, layer.refusals[d]);
  }
  auto errors = by_device(&LayerCost::error);
  std::erase_if(errors, [](const auto& entry) { return !entry.second; });
  f.named("LayerCosts", "By device. One that is absent cannot run the layer.");
  f("name", layer.name);
  f("output_bytes", layer.output_bytes,
    "All that is alive between it and the next layer, which a hand-over carries.");
  f("time_ms", by_device(&LayerCost::time_ms));
  f("energy_mj", by_device(&LayerCost::energy_mj));
  f("memory_bytes", by_device(&LayerCost::memory_bytes), "Its weights and caches.");
  f("runs_in", by_device(&LayerCost::precision),
    "The type that each device runs it in, if that is known.");
  f("basis", by_device(&LayerCost::basis),
    "Given, estimated, measured, or apportioned from one measurement of several layers.");
  f.when(!errors.empty(),
         [&] { f("error", errors, "Of the model's outputs, when this layer alone is lowered."); });
  f.when(!refusals.empty(),
         [&] { f("unsupported", refusals, "For each device that cannot run it, the reason."); });
  f("precision", layer.precision, "Its type as the model has it, if that is known.");
  f.when(layer.batch > 0, [&] {
    f("batch", layer.batch,
      "As a deep learning accelerator (DLA) counts it: all axes before the last three.");
  });
  f.when(layer.uncosted_nodes > 0, [&] {
    f("uncosted_nodes", layer.uncosted_nodes,
      "How many have no cost rule or no size, and are left out of an estimate.");
  });
  f.when(layer.moved_bytes > 0,
         [&] { f("moved_bytes", layer.moved_bytes, "To and from memory, in its own precision."); });
  f.when(layer.flops > 0,
         [&] { f("counted_flops", layer.flops, "From its shapes, and not measured."); });
  f("nodes", layer.nodes, "The names of the model's nodes in it, which no placement separates.");
  f("reads", layer.reads, "Tensors from other layers, and inputs of the model.");
  f("writes", sizes_of(layer.writes),
    "The bytes of each tensor for other layers, and of each output of the model.");
}

void model_record_fields(JsonFields& f, const ModelRecord& model) {
  f("name", model.name);
  f("path", model.path);
  f("source", model.source);
  f("hash", model.hash);
  f.list("inputs", model.shapes, [](JsonFields& input, const auto& shape) {
    input("name", shape.first);
    input("shape", shape.second);
  });
  f("dynamic_inputs", model.dynamic_inputs);
  f("outputs", model.outputs);
  f("independent_towers", model.independent_towers);
  f("splits_into_batches", model.splits_into_batches);
  f.or_null("step_flops", model.step_flops);
  f.or_null("retyped_by", model.retyped_by);
}

}  // namespace

std::string_view name_of(Basis basis) { return basis_names[static_cast<std::size_t>(basis)]; }

Basis read_basis(const Json& value) {
  const auto found = std::ranges::find(basis_names, canonical_name(value.text_or("given")));
  if (found == basis_names.end()) throw value.unexpected("one of " + join(basis_names));
  return static_cast<Basis>(found - basis_names.begin());
}

std::optional<DType> read_precision(const Json& value) {
  if (value && !find_dtype(value.text())) throw value.unexpected("a type such as fp16 or int8");
  return value ? find_dtype(value.text()) : std::nullopt;
}

ModelRecord read_model_record(const Json& object) {
  ModelRecord model{.name = object["name"].text_or(""),
                    .path = object["path"].text_or(""),
                    .source = object["source"].text_or(""),
                    .hash = object["hash"].text_or(""),
                    .outputs = object["outputs"].texts(),
                    .independent_towers = object["independent_towers"].flag_or(false),
                    .splits_into_batches = object["splits_into_batches"].flag_or(false),
                    .retyped_by = object["retyped_by"].text_or(""),
                    .dynamic_inputs = object["dynamic_inputs"].texts(),
                    .step_flops = object["step_flops"].count_or(0, 0)};
  for (const Json& input : object["inputs"].items()) {
    auto& dims = model.shapes.emplace_back(input["name"].text(), std::vector<Count>()).second;
    for (const Json& size : input["shape"].items()) dims.push_back(size.count(0));
  }
  return model;
}

void origin_fields(JsonFields& f, const ModelRecord& model, const std::string& platform) {
  f.object("model", model.hash.empty() ? std::nullopt : std::optional(model), model_record_fields,
           "The name, path, hash and inputs of the one that it is for; None if that is not known.");
  f.typed("platform", platform.empty() ? JsonOutput() : JsonOutput::parse(platform),
          "dict[str, Any] | None",
          "The whole description of the board; None if that is not known.");
}

bool CostTable::names_tensors() const {
  return std::ranges::any_of(layers, [](const CostLayer& layer) { return !layer.writes.empty(); });
}

std::size_t CostTable::device_index(const std::string& name) const {
  const auto exact = std::ranges::find(devices, name, &CostDevice::name);
  if (exact != devices.end()) return static_cast<std::size_t>(exact - devices.begin());
  std::vector<std::string> names;
  for (const CostDevice& device : devices) {
    if (canonical_name(device.name) == canonical_name(name)) return names.size();
    names.push_back(device.name);
  }
  throw Error(fmt::format("there is no device '{}'", name),
              fmt::format("{}the devices are {}", did_you_mean(name, names), join(names)));
}

CostTable read_cost_table(const Json& object) {
  object.require_schema(costs_schema);
  CostTable table{.transition_basis = read_basis(object["transition_basis"]),
                  .energy_basis = read_basis(object["energy_basis"]),
                  .noise = object["noise"] ? object["noise"].between(0, 1e6) : 0,
                  .model = read_model_record(object["model"]),
                  .platform = object["platform"] ? object["platform"].dump() : "",
                  .warnings = object["warnings"].texts(),
                  .inputs = read_input_sizes(object["input_bytes"])};
  if (object["error_margin"]) table.error_margin = object["error_margin"].between(1, 1e6);
  table.metric = object["metric"].text_or("");
  if (const Json shared = object["contention"]) {
    shared.allow_only("factor gb_per_s basis");
    table.contention = {shared["factor"].between(0, 1e6), shared["gb_per_s"].between(1e-6, 1e8),
                        read_basis(shared["basis"])};
  }
  read_cost_devices(table, object);
  const auto layers = object["layers"].items();
  limits::placed_layers.check(layers.size(), object.file());
  // Users may add keys of their own, but a slip in one of ours would silently lift a limit.
  std::set<std::string> slips;
  const auto check_keys = [&](const Json& part, std::string_view keys) {
    if (slips.size() >= 10) return;
    for (std::string& slip : part.misspelt_keys(keys)) slips.insert(std::move(slip));
  };
  check_keys(
      object,
      "schema name devices device_info layers transition transitions transition_basis "
      "energy_basis noise input_bytes model platform warnings error_margin metric contention");
  for (const Json& item : layers) {
    table.layers.push_back(read_cost_layer(table, item));
    check_keys(item,
               "name output_bytes time_ms energy_mj memory_bytes runs_in basis unsupported "
               "precision nodes reads writes batch uncosted_nodes error moved_bytes counted_flops");
  }
  table.warnings.insert(table.warnings.end(), slips.begin(), slips.end());
  if (table.layers.empty()) throw object["layers"].unexpected("a list of one or more layers");
  const std::size_t count = table.devices.size();
  table.transitions.assign(count * count, read_transition(object["transition"]));
  for (const Json& item : object["transitions"].items()) {
    table.transitions[listed_device(table, item["from"].text(), item["from"]) * count +
                      listed_device(table, item["to"].text(), item["to"])] = read_transition(item);
  }
  count_traffic(table);
  return table;
}

void fields(JsonFields& f, const CostTable& table) {
  const std::size_t count = table.devices.size();
  const Transition usual = count == 0 ? Transition{} : table.transition(0, count - 1);
  std::vector<std::string> names;
  std::vector<std::pair<std::size_t, std::size_t>> unusual;
  for (std::size_t from = 0; from < count; ++from) {
    names.push_back(table.devices[from].name);
    for (std::size_t to = 0; to < count; ++to) {
      if (from != to && table.transition(from, to) != usual) unusual.emplace_back(from, to);
    }
  }
  f.named("CostTable", "Give it to `plan` as `costs`, or `save` it.");
  f("schema", costs_schema);
  f("devices", names);
  f.map(
      "device_info", table.devices, &CostDevice::name,
      [&](JsonFields& inner, const CostDevice& one) { cost_device_fields(inner, one, table); },
      "By device: its kind, its machine and its limits.");
  f.object("transition", usual, transition_fields,
           "The cost of a hand-over between devices: a fixed part, and one for each MiB.");
  f.list(
      "transitions", unusual,
      [&](JsonFields& inner, std::pair<std::size_t, std::size_t> ends) {
        if (count == 0) return;
        inner("from", names[ends.first]);
        inner("to", names[ends.second]);
        transition_fields(inner, table.transition(ends.first, ends.second));
      },
      "The same, for each direction whose cost differs from that.");
  f("transition_basis", table.transition_basis,
    "Whether the hand-overs' costs are given, estimated or measured.");
  f("energy_basis", table.energy_basis, "Likewise, for the energies.");
  f("noise", table.noise, "How much the times vary from run to run, as a share of them.");
  f.when(table.error_margin != 1, [&] {
    f("error_margin", table.error_margin, "How many times its typical error one batch may have.");
  });
  f.when(!table.metric.empty(),
         [&] { f("metric", table.metric, "The user's own, if the errors are measured by one."); });
  f.when(table.contention.has_value(), [&] {
    f.object(
        "contention", table.contention.value_or(Contention{}),
        [](JsonFields& inner, const Contention& shared) {
          inner("factor", shared.factor);
          inner("gb_per_s", shared.gb_per_s);
          inner("basis", shared.basis);
        },
        "How much tasks that overlap in one memory slow each other.");
  });
  f.when(!table.inputs.empty(),
         [&] { f("input_bytes", sizes_of(table.inputs), "Of each of the model's inputs."); });
  f.list("layers", table.layers, [&](JsonFields& inner, const CostLayer& layer) {
    cost_layer_fields(inner, layer, table);
  });
  origin_fields(f, table.model, table.platform);
  f("warnings", table.warnings);
}

std::string to_json(const CostTable& table) { return json_text(json_of_fields(table)); }

}  // namespace ridgeline
