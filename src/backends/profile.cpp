// A profiler gives each layer's share of a run, and unprofiled runs give the whole. A hand-over is
// what a model that is cut in two takes beyond the sum of its halves.
#include "ridgeline/backends/profile.hpp"

#include <algorithm>
#include <numeric>

#include "ridgeline/backends/pieces.hpp"
#include "ridgeline/backends/power.hpp"
#include "ridgeline/core/file.hpp"
#include "ridgeline/core/format.hpp"
#include "ridgeline/core/log.hpp"
#include "ridgeline/core/statistics.hpp"
#include "ridgeline/core/units.hpp"

namespace ridgeline {
namespace {

// The layers after which the model is cut: near a quarter, a half and three quarters of its work.
std::vector<std::size_t> sample_cuts(const CostTable& table) {
  std::vector<double> sums = estimated_weights(table, 0);
  std::partial_sum(sums.begin(), sums.end(), sums.begin());
  std::vector<std::size_t> cuts;
  for (const double share : {0.25, 0.5, 0.75}) {
    const auto at = std::min<std::size_t>(
        std::ranges::lower_bound(sums, share * sums.back()) - sums.begin(), sums.size() - 2);
    if (sums.size() > 1 && table.devices.size() > 1 && std::ranges::count(cuts, at) == 0)
      cuts.push_back(at);
  }
  return cuts;
}

double time_between(const CostTable& table, std::size_t device, std::size_t begin,
                    std::size_t end) {
  double sum = 0;
  for (std::size_t i = begin; i < end; ++i)
    sum += table.layers[i].costs[device].value_or(LayerCost{}).time_ms;
  return sum;
}

// A line through (MiB, ms), by the median of the slopes; neither part is negative.
Transition fit_transition(const std::vector<std::pair<double, double>>& points, double power_w) {
  std::vector<double> slopes;
  for (const auto& [x, y] : points) {
    for (const auto& [other_x, other_y] : points) {
      if (other_x > 1.2 * x) slopes.push_back((other_y - y) / (other_x - x));
    }
  }
  double slope = std::max(median(slopes), 0.0);
  std::vector<double> bases;
  std::vector<double> ratios;
  for (const auto& [x, y] : points) {
    bases.push_back(y - slope * x);
    ratios.push_back(x > 0 ? y / x : 0);
  }
  if (median(bases) < 0) slope = std::max(median(ratios), 0.0);
  const double base = std::max(median(bases), 0.005);  // No call into a runtime is quicker.
  return {base, slope, base * power_w, slope * power_w};
}

void fit_transitions(CostTable& table, const Platform& platform, const Json& splits) {
  std::map<std::size_t, std::vector<std::pair<double, double>>> points;
  const std::size_t count = table.devices.size();
  const std::size_t layers = table.layers.size();
  for (const Json& split : splits.items()) {
    const auto cut = static_cast<std::size_t>(split["cut"].count(0).value()) + 1;
    const std::size_t from = table.device_index(split["from"].text());
    const std::size_t to = table.device_index(split["to"].text());
    // Each half is taken at the speed that the whole had in the same seconds.
    const double halves = time_between(table, from, 0, cut) / time_between(table, from, 0, layers) *
                              split["from_whole_ms"].number() +
                          time_between(table, to, cut, layers) /
                              time_between(table, to, 0, layers) * split["to_whole_ms"].number();
    points[from * count + to].emplace_back(Transition::mib(table.layers.at(cut - 1).output_bytes),
                                           split["time_ms"].number() - halves);
  }
  for (const auto& [pair, samples] : points) {
    table.transitions[pair] = fit_transition(
        samples,
        platform.route(table.devices[pair / count].name, table.devices[pair % count].name).power_w);
    table.transition_basis = Basis::Measured;
  }
}

void apply_measurement(CostTable& table, const Chain& chain, const Processor& processor,
                       const Json& result) {
  const std::size_t device = table.device_index(processor.name);
  auto kernels = read_profile_entries(result["kernels"]);
  const auto described = read_engine_layers(result);
  double sum = 0;
  for (const RecordedLayer& kernel : kernels) sum += *kernel.time_ms;
  for (RecordedLayer& kernel : kernels) {
    *kernel.time_ms *= sum > 0 ? result["time_ms"].number() / sum : 0;
    const auto found = std::ranges::find(described, kernel.name, &RecordedLayer::name);
    if (found != described.end())
      kernel = {kernel.name, kernel.time_ms, found->device, found->onnx_nodes};
  }
  const bool on_dla = processor.kind == "dla" && !described.empty();
  apply_kernels(table, chain, processor, kernels, on_dla);
  for (CostLayer& layer : table.layers) {
    if (!layer.costs[device] || layer.costs[device]->basis != Basis::Estimated) continue;
    layer.costs[device].reset();
    layer.refusals[device] = "TensorRT moved it to the GPU";
  }
  log(LogLevel::Info,
      fmt::format("{}: {}, with a spread of {:.1f}%", processor.name,
                  format_time(result["time_ms"].number()), 100 * result["spread"].number()));
  if (result["spread"].number() > 0.15) {
    table.warnings.push_back(fmt::format(
        "runs on {} vary by {:.0f}%; profile on a quieter machine, or raise --iterations",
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

JsonOutput write_samples(const Worker& worker, const Chain& chain, const CostTable& table,
                         std::vector<onnx::Piece>& whole) {
  onnx::FragmentWriter writer(chain.record.path, worker.scratch().path(), true);
  whole = write_pieces(writer, chain, {{"whole.onnx", chain.layers.size()}});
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

}  // namespace

void require_onnx_file(const ModelRecord& model, std::string_view command) {
  if (model.source == "onnx" && !model.path.empty()) return;
  throw Error(
      model.source.empty()
          ? fmt::format("{} needs a model, and the plan was made from a cost table that names none",
                        command)
      : model.source == "config" ? fmt::format("{} needs weights, and a config has none", command)
                                 : fmt::format("{} needs an ONNX file on disk", command),
      model.source.empty() ? "plan with MODEL.onnx and --platform"
                           : "export the model to ONNX, and give that file");
}

CostTable profile(const Chain& chain, const Platform& platform, const PrecisionChoice& precision,
                  const BackendOptions& options, const Effort& effort) {
  require_onnx_file(chain.record, "profile");
  CostTable table = estimate_costs(chain, platform, precision);
  std::erase(table.warnings, platform.caveat);
  Worker worker(backend_for(platform, options), options);
  for (std::size_t d = 0; d < table.devices.size(); ++d) {
    if (main_precision(table, d)) check_reachable(worker, platform.processors[d], options);
  }
  std::vector<onnx::Piece> whole;
  const JsonOutput cuts = write_samples(worker, chain, table, whole);
  JsonOutput stages = JsonOutput::array();
  for (std::size_t d = 0; d < table.devices.size(); ++d) {
    if (const auto dtype = main_precision(table, d))
      stages.push_back(stage_json(whole[0], platform.processors[d], *dtype));
  }
  const JsonOutput settings = options_json(worker, options, stages, chain.record.shapes);
  const std::string kept =
      !options.cache
          ? ""
          : cache_entry(worker, settings,
                        fmt::format("{} {} {}", to_json(table), effort.iterations, effort.warmup)) +
                ".json";
  if (is_file(kept)) return read_cost_table(Json::load(kept));

  const auto meters = find_power_meters();
  const PowerSampler sampler(meters);
  const Json result = worker.call("profile", {{"stages", stages},
                                              {"cuts", cuts},
                                              {"options", settings},
                                              {"model_precision", name_of(model_precision(chain))},
                                              {"iterations", effort.iterations},
                                              {"warmup", effort.warmup},
                                              {"power_window_s", meters.empty() ? 0 : 1.5}});
  std::vector<std::optional<double>> powers(table.devices.size());
  // RAPL alone does not see a GPU, nor NVML alone a CPU.
  const auto sees = [&](const Processor& processor) {
    return std::ranges::any_of(meters, [&](const PowerMeter& meter) {
      return meter.name != (processor.kind == "cpu" ? "NVML" : "RAPL");
    });
  };
  for (std::size_t d = 0; d < powers.size(); ++d) {
    const Json measured = result["devices"][table.devices[d].name];
    if (measured) apply_measurement(table, chain, platform.processors[d], measured);
    if (measured && std::ranges::all_of(platform.processors, sees))
      powers[d] = sampler.mean_power_w(measured["begin_s"].number(), measured["end_s"].number());
    for (CostLayer& layer : table.layers) {
      if (measured || !layer.costs[d]) continue;
      layer.costs[d].reset();
      layer.refusals[d] = "its provider fell back to another";
    }
  }
  fit_transitions(table, platform, result["splits"]);
  set_energies(table, platform, powers);
  // Ranges from noise serve for timing, and must not pass for a calibration.
  const bool synthetic = std::erase_if(worker.warnings, [](const std::string& text) {
                           return text.starts_with("INT8 is calibrated");
                         }) > 0;
  BackendOptions kept_options = options;
  if (synthetic) kept_options.calibration_cache.clear();
  keep_caches(worker, kept_options);
  table.warnings.insert(table.warnings.end(), worker.warnings.begin(), worker.warnings.end());
  if (!kept.empty()) write_file(kept, to_json(table));
  return table;
}

}  // namespace ridgeline
