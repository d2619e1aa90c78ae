#include "ridgeline/backends/host.hpp"

#include <algorithm>

#include "ridgeline/backends/worker.hpp"
#include "ridgeline/core/file.hpp"
#include "ridgeline/core/folder.hpp"
#include "ridgeline/core/format.hpp"
#include "ridgeline/core/log.hpp"
#include "ridgeline/core/programs.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/hardware/device_file.hpp"
#include "ridgeline/hardware/this_machine.hpp"
#include "ridgeline/measure/cpu_roofs.hpp"
#include "ridgeline/measure/llama_rates.hpp"

namespace ridgeline {
namespace {

// Typical figures, which only share a measured time among layers until the machine is profiled.
JsonOutput host_cpu(const std::string& name, Count threads, const char* dtype,
                    const Json& identity) {
  const double cores = threads.real();
  return {{"name", name},
          {"kind", "cpu"},
          {"memory_pool", "ram"},
          {"device",
           {{"peak_tflops", {{"fp32", 0.1 * cores}, {"int8", 0.2 * cores}}},
            {"memory_bytes", identity["memory_bytes"].count()},
            {"memory_gb_per_s", std::min(15 * cores, 80.0)}}},
          {"precisions", {{{"dtype", dtype}, {"power_w", 2 + 8 * cores}}}},
          {"runtime", {{"provider", "CPUExecutionProvider"}, {"threads", threads}}}};
}

JsonOutput host_accelerator(const std::string& name, const std::string& provider,
                            const Json& identity) {
  const bool gpu = name != "openvino" && name != "qnn";
  JsonOutput precisions{{{"dtype", name == "qnn" ? "int8" : "fp32"}, {"power_w", gpu ? 250 : 15}}};
  if (gpu) precisions.push_back({{"dtype", "fp16"}, {"power_w", 250}});
  return {
      {"name", name},
      {"kind", gpu ? "gpu" : "npu"},
      {"device",
       {{"peak_tflops", {{"fp32", gpu ? 20 : 1}, {"fp16", 80}, {"int8", gpu ? 160 : 10}}},
        {"memory_bytes", identity["memory_bytes"].count()},
        {"memory_gb_per_s", gpu ? 500 : 50}}},
      {"precisions", precisions},
      {"runtime",
       {{"provider", provider},
        {"options", name == "qnn" ? JsonOutput{{"backend_type", "htp"}} : JsonOutput::object()}}}};
}

// ONNX Runtime's kernels are what `plan` and `run` use, so its roofs take the place of ours.
void add_runtime_roofs(Device& device, const BackendOptions& options) {
  std::optional<Worker> worker;
  try {
    worker.emplace(Backend::OnnxRuntime, options);
  } catch (const Interrupted&) {
    throw;
  } catch (const Error& error) {
    return log(LogLevel::Warning,
               fmt::format("this is as with --quick: {}; {}", error.what(), error.remedy()));
  }
  const Json roofs = worker->call("calibrate", {{"threads", device.compute_units}});
  device.sources[0] = roofs["source"].text();
  for (const char* key : {"peak_tflops", "memory_gb_per_s", "efficiency", "notes"})
    set_device_field(device, key, roofs[key]);
}

}  // namespace

Platform host_platform(const BackendOptions& options) {
  if (const std::string board = jetson_name(MachineProbe().text("/proc/device-tree/model"));
      !board.empty())
    return find_platform(board);
  const Worker worker(Backend::OnnxRuntime, options);
  const Json& identity = worker.identity();
  const Count cores = identity["cores"].count();
  JsonOutput devices = JsonOutput::array();
  for (const char* name : {"CUDA", "Tensorrt", "MIGraphX", "OpenVINO", "QNN"}) {
    const std::string provider = fmt::format("{}ExecutionProvider", name);
    if (std::ranges::count(identity["providers"].texts(), provider) > 0)
      devices.push_back(host_accelerator(canonical_name(name), provider, identity));
  }
  devices.push_back(host_cpu("cpu", cores, "fp32", identity));
  if (cores > 1) devices.push_back(host_cpu("cpu-1t", 1, "fp32", identity));
  devices.push_back(host_cpu("cpu-int8", cores, "int8", identity));
  // They are the same cores, so a schedule has those one by one.
  for (JsonOutput& device : devices) {
    if (device["kind"] != "cpu") continue;
    const bool is_one_core = device["name"] == (cores > 1 ? "cpu-1t" : "cpu");
    device["count"] = is_one_core ? min(cores, 8) : 0;
  }
  const JsonOutput platform{
      {"schema", "ridgeline.platform/1"},
      {"name", "host"},
      {"title", fmt::format("this machine ({})", plural(cores, "core"))},
      {"devices", devices},
      {"idle_w", 2},
      {"links", {{{"latency_ms", 0.05}, {"gb_per_s", 10}, {"power_w", 10}}}},
      {"caveat",
       "the host's speeds are guesses; measure them with 'ridgeline profile', and give --costs"},
      {"notes", {"A CPU device is taken to draw 2 W, and 8 W for each thread."}}};
  return read_platform(Json::parse(platform.dump(), "host"));
}

void add_host_roofs(CostTable& table, const Platform& host) {
  const Device cpu = with_calibration(detect_cpu());
  std::map<Count, Device> by_threads;
  for (std::size_t d = 0; d < table.devices.size(); ++d) {
    const Processor& processor = host.processor(table.devices[table.unit(d)].name);
    const Count threads = processor.runtime.threads;
    const auto layer = std::ranges::find_if(table.layers, [&](const CostLayer& each) {
      return each.costs[d] && each.costs[d]->precision;
    });
    if (processor.kind != "cpu" || !threads || layer == table.layers.end()) continue;
    if (!by_threads.contains(threads)) by_threads.emplace(threads, measure_roofs(cpu, threads));
    const Device& measured = by_threads.at(threads);
    const Device& peaks = cpu.efficiency.calibrated ? cpu : measured;
    const auto peak = peaks.peak_tflops.find(*layer->costs[d]->precision);
    if (peak == peaks.peak_tflops.end()) continue;
    table.devices[d].roof_tflops =
        peak->second * threads.real() / max(peaks.compute_units, 1).real();
    table.devices[d].roof_gb_per_s = measured.memory_gb_per_s;
  }
}

Device calibrate(Count threads, const BackendOptions& options, bool quick) {
  const Device cpu = detect_cpu();
  if (threads > 1024)
    throw Error(fmt::format("--threads is {}", threads), "give at most 1024, or leave it out");
  Device device = measure_roofs(cpu, threads ? threads : cpu.compute_units);
  if (const std::string bench = find_program("llama-bench"); !bench.empty()) {
    device.llama_rates = measure_llama_rates(bench, device, options.timeout_s);
    device.sources.emplace_back("llama.cpp's kernels: measured with llama-bench");
  }
  if (!quick) add_runtime_roofs(device, options);
  try {
    cache_folder("calibration");
    write_file(calibration_path(cpu), to_json(device));
    device.notes.emplace_back(
        "This was stored for --device local on the machine that it measures.");
  } catch (const Error& error) {
    log(LogLevel::Warning, fmt::format("--device local will not have this: {}", error.what()));
  }
  device.name = "host";
  return device;
}

}  // namespace ridgeline
