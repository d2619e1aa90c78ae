// A profiler gives each layer's share of a run, and unprofiled runs give the whole.
#include "ridgeline/backends/profile.hpp"
#include "ridgeline/backends/host.hpp"

#include <algorithm>

#include "ridgeline/backends/calibration.hpp"
#include "ridgeline/backends/layer_errors.hpp"
#include "ridgeline/backends/pieces.hpp"
#include "ridgeline/backends/variants.hpp"
#include "ridgeline/core/file.hpp"
#include "ridgeline/core/format.hpp"
#include "ridgeline/core/log.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/input/wrong_file.hpp"
#include "ridgeline/measure/attribute.hpp"
#include "ridgeline/measure/links.hpp"
#include "ridgeline/measure/measured_costs.hpp"
#include "ridgeline/measure/power.hpp"
#include "ridgeline/measure/splits.hpp"

namespace ridgeline {
namespace {

// Two runs of one build differ by about this much, however steady each is in itself.
constexpr double least_noise = 0.02;

std::vector<TimedCut> read_splits(const Json& list) {
  std::vector<TimedCut> splits;
  for (const Json& split : list.items())
    splits.push_back({static_cast<std::size_t>(split["cut"].count(0).value()),
                      split["first"].number(), split["second"].number()});
  return splits;
}

std::vector<LinkTimes> read_links(const Json& list) {
  std::vector<LinkTimes> links;
  for (const Json& item : list.items()) {
    LinkTimes& link = links.emplace_back(LinkTimes{item["from"].text(), item["to"].text(), {}});
    for (const Json& sample : item["samples"].items())
      link.times_ms.emplace_back(sample["bytes"].count(0), sample["time_ms"].number());
  }
  return links;
}

void apply_measurement(CostTable& table, const Chain& chain, const Processor& processor,
                       const Json& result) {
  const std::size_t device = table.device_index(processor.name);
  auto kernels = read_profile_entries(result["kernels"]);
  const auto described = read_engine_layers(result);
  scale_kernels(kernels, result["time_ms"].number());
  for (RecordedLayer& kernel : kernels) {
    const auto found = std::ranges::find(described, kernel.name, &RecordedLayer::name);
    if (found != described.end())
      kernel = {kernel.name, kernel.time_ms, found->device, found->onnx_nodes};
  }
  const bool on_dla = processor.kind == "dla" && !described.empty();
  apply_kernels(table, chain, processor, kernels, on_dla);
  // ONNX Runtime, which describes no engine, is timed from the host's arrays and back to them.
  if (described.empty()) table.devices[device].host = HostLinks{};
  for (CostLayer& layer : table.layers) {
    if (!layer.costs[device] || layer.costs[device]->basis != Basis::Estimated) continue;
    layer.costs[device].reset();
    layer.refusals[device] = "TensorRT moved it to the GPU";
  }
  table.noise = std::max({table.noise, result["noise"].number(), least_noise});
  log(LogLevel::Info,
      fmt::format("{}: {}, with a spread of {:.1f}%", processor.name,
                  format_time(result["time_ms"].number()), 100 * result["spread"].number()));
  if (result["spread"].number() > 0.15) {
    table.warnings.push_back(
        fmt::format("runs on {} vary by {:.0f}%; profile on a quieter machine, or raise --duration",
                    processor.name, 100 * result["spread"].number()));
  }
}

// The precision that the estimate chose for most of a device's work; nothing if it runs no layer.
std::optional<DType> main_precision(const CostTable& table, std::size_t device) {
  std::map<DType, double> times;
  for (const CostLayer& layer : table.layers) {
    if (layer.costs[device]) times[*layer.costs[device]->precision] += layer.costs[device]->time_ms;
  }
  if (times.empty()) return std::nullopt;
  return std::ranges::max_element(times, {}, [](const auto& entry) { return entry.second; })->first;
}

// The costs to start from. INT8 is among them only if it can be calibrated, or is asked for.
CostTable estimate_measurable(const Chain& chain, const Platform& platform,
                              PrecisionChoice precision, const BackendOptions& options) {
  const bool asked =
      precision.minimum ||
      std::ranges::any_of(precision.fixed, [](const auto& rule) { return bits(rule.second) < 16; });
  if (asked || options.can_calibrate()) return estimate_costs(chain, platform, precision);
  precision.minimum = DType::Fp16;
  CostTable table = estimate_costs(chain, platform, precision);
  for (CostLayer& layer : table.layers) {
    for (std::string& refusal : layer.refusals) {
      if (refusal.starts_with(below_minimum)) refusal += ", and profile had no --calibration-dir";
    }
  }
  return table;
}

JsonOutput write_samples(Worker& worker, const Chain& chain, const CostTable& table, bool dynamic) {
  onnx::FragmentWriter writer(chain.record.path, worker.scratch().path(), true);
  write_whole(writer, worker, chain, dynamic);
  JsonOutput cuts = JsonOutput::array();
  for (const std::size_t cut :
       worker.backend() == Backend::OnnxRuntime ? sample_cuts(table) : std::vector<std::size_t>()) {
    const auto halves = write_pieces(writer, chain,
                                     {{fmt::format("{}a.onnx", cut), cut + 1},
                                      {fmt::format("{}b.onnx", cut), chain.layers.size()}});
    if (!halves[0].outputs.empty() && !halves[1].outputs.empty())
      cuts.push_back({{"cut", cut}, {"files", {halves[0].file, halves[1].file}}});
  }
  writer.finish();
  return cuts;
}

// Two local devices, or one twice, that may work at once in one memory. Empty if there are none.
std::vector<std::string> contending_pair(const CostTable& table, const Platform& platform) {
  std::vector<const Processor*> units;
  for (std::size_t d = 0; table.contention && d < table.devices.size(); ++d) {
    const Processor& processor = platform.processors[d];
    if (table.devices[d].node != "local" || !main_precision(table, d)) continue;
    for (Count unit; unit < processor.count; unit += 1) {
      const auto other = std::ranges::find(units, processor.memory_pool, &Processor::memory_pool);
      if (other != units.end()) return {(*other)->name, processor.name};
      units.push_back(&processor);
    }
  }
  return {};
}

// The factor with which the two, running the whole model, would slow as much as they did.
void apply_contention(CostTable& table, const std::vector<std::string>& pair,
                      const Json& slowdown) {
  if (!slowdown || !table.contention) return;
  double demands = 1;
  for (const std::string& name : pair) {
    double bytes = 0;
    double ms = 0;
    for (const CostLayer& layer : table.layers) {
      const auto& cost = layer.costs[table.device_index(name)];
      bytes += cost ? layer.moved_bytes_in(cost->precision) : 0;
      ms += cost ? cost->time_ms : 0;
    }
    demands *= table.contention->demand(bytes, ms);
  }
  if (demands == 0) return;
  const double share = slowdown.number() - 1;
  table.contention->factor = share > table.noise ? std::min(share / demands, 1e6) : 0;
  table.contention->basis = Basis::Measured;
}

void apply_result(CostTable& table, const Chain& chain, const Platform& platform,
                  const Json& result, const PowerSampler& sampler) {
  std::vector<std::optional<double>> powers(table.devices.size());
  std::vector<std::vector<TimedCut>> splits(table.devices.size());
  for (std::size_t d = 0; d < powers.size(); ++d) {
    if (const Json measured = result["devices"][table.devices[d].name]) {
      apply_measurement(table, chain, platform.processors[d], measured);
      splits[d] = read_splits(measured["splits"]);
      if (table.devices[d].node == "local")
        powers[d] = sampler.mean_power_w(measured["begin_s"].number(), measured["end_s"].number());
      continue;
    }
    for (CostLayer& layer : table.layers) {
      if (!layer.costs[d]) continue;
      layer.costs[d].reset();
      layer.refusals[d] = "it could not be measured";
    }
  }
  apply_splits(table, platform, splits);
  apply_links(table, platform, read_links(result["links"]));
  set_energies(table, platform, powers);
}

}  // namespace

void require_onnx_file(const ModelRecord& model, std::string_view command) {
  if (!model.retyped_by.empty()) {
    throw Error(fmt::format("{} runs the file as it is, but the costs assume {}", command,
                            model.retyped_by),
                "plan without that option; --precision sets the type that a device runs in");
  }
  if (model.source == "onnx" && !model.path.empty()) return;
  if (model.source == "trace") {
    throw Error(
        fmt::format("{} needs weights, and a capture of a PyTorch module has none", command),
        "in Python, call ridgeline.compile(module, *inputs, output=DIR) with the same "
        "options: it exports, profiles, plans and builds");
  }
  throw Error(
      model.source.empty()
          ? fmt::format("{} needs a model, and the plan was made from a cost table that names none",
                        command)
      : model.source == "config" ? fmt::format("{} needs weights, and a config has none", command)
                                 : fmt::format("{} needs an ONNX file on disk", command),
      model.source.empty() ? "plan with MODEL.onnx and --platform"
                           : "export the model to ONNX, and give that file");
}

CostTable profile(const Chain& chain, const Platform& listed, const PrecisionChoice& precision,
                  BackendOptions options, const Effort& effort) {
  require_onnx_file(chain.record, "profile");
  if (options.metric && !options.calibration.has_data())
    throw Error("a metric is given, but no data to measure it on",
                "give calibration_dir or batcher");
  const Variants variants = find_variants(chain, listed, precision, options);
  const Platform& platform = variants.platform;
  options.cache &= !options.metric;  // A function has no content to key it by.
  CostTable table = estimate_measurable(chain, platform, precision, options);
  std::erase(table.warnings, platform.caveat);
  for (CostDevice& device : table.devices) {
    if (is_this_machine(device.node)) device.node = "local";
  }
  options.measures_errors = lowers_any(table);
  Worker worker(backend_for(platform, options), options);
  for (std::size_t d = 0; d < table.devices.size(); ++d) {
    if (main_precision(table, d)) check_reachable(worker, platform.processors[d], options);
  }
  JsonOutput stages = JsonOutput::array();
  for (std::size_t d = 0; d < table.devices.size(); ++d) {
    if (const auto dtype = main_precision(table, d))
      stages.push_back(stage_json({"whole.onnx", {}}, platform.processors[d], *dtype));
  }
  const JsonOutput settings =
      options_json(worker, options, stages, chain.record, needs_calibration(chain, stages));
  if (worker.backend() == Backend::OnnxRuntime)
    add_session_settings(stages, settings, needs_calibration(chain, stages));
  localise_nodes(stages);
  const std::string kept =
      !options.cache
          ? ""
          : cache_entry(worker, settings,
                        fmt::format("{} {}", to_json(table), effort_json(effort).dump())) +
                ".json";
  if (is_file(kept) && !has_cache_to_write(options)) return read_cost_table(load_json(kept));

  // Fragments are timed as they will be built, with the nodes that compute their shapes.
  const JsonOutput cuts = write_samples(
      worker, chain, table,
      worker.backend() == Backend::OnnxRuntime && stays_dynamic(chain.record, platform, stages));
  const PowerSampler sampler(power_meters_for(platform));
  const std::vector<std::string> pair = contending_pair(table, platform);
  const JsonOutput request{{"stages", stages},
                           {"pair", pair},
                           {"cuts", cuts},
                           {"largest_bytes", largest_transfer(table)},
                           {"options", settings},
                           {"model_precision", name_of(model_precision(chain))},
                           {"stamp", calibration_stamp(settings, chain.record)},
                           {"shapes", chain.record.shapes},
                           {"open_axes", onnx::dynamic_input_axes(chain.record.path)},
                           {"shape_ranges", JsonOutput::object()},
                           {"effort", effort_json(effort)},
                           {"power_window_s", sampler.window_s()}};
  const Json result = worker.call("profile", request);
  apply_result(table, chain, platform, result, sampler);
  apply_contention(table, pair, result["slowdown"]);
  join_variants(table, variants, worker, request);
  measure_errors(table, chain, worker, request, options);
  if (listed.name == "host") add_host_roofs(table, listed);
  keep_caches(worker, options);
  table.warnings.insert(table.warnings.end(), worker.warnings.begin(), worker.warnings.end());
  if (!kept.empty()) write_file(kept, to_json(table));
  return table;
}

}  // namespace ridgeline
