#include "ridgeline/hardware/this_machine.hpp"

#include <sched.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <set>
#include <sstream>
#include <thread>

#include "ridgeline/core/file.hpp"
#include "ridgeline/core/folder.hpp"
#include "ridgeline/core/format.hpp"
#include "ridgeline/core/hash.hpp"
#include "ridgeline/core/process.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/hardware/device_file.hpp"

namespace ridgeline {
namespace {

constexpr const char* uncalibrated =
    "the speed of this machine's CPU is a guess; 'ridgeline calibrate --quick' measures it";

// What follows `key` and its colon or sign, on each line that begins with it.
std::vector<std::string_view> values_of(std::string_view text, std::string_view key) {
  std::vector<std::string_view> values;
  for (std::string_view line : split(text, '\n')) {
    if (line = trim(line); !line.starts_with(key)) continue;
    line.remove_prefix(key.size());
    const std::size_t begin = line.find_first_not_of(" \t:=");
    if (begin > 0 && begin != std::string_view::npos) values.push_back(line.substr(begin));
  }
  return values;
}

std::string value_of(std::string_view text, std::string_view key) {
  const auto values = values_of(text, key);
  return values.empty() ? "" : printable(values[0]);
}

std::string printed_by(const MachineProbe& probe, const std::vector<std::string>& command) {
  if (probe.output_of) return probe.output_of(command);
  Process process(command);
  std::string text;
  while (const auto line = process.read_line(5)) text += *line + "\n";
  return text;
}

Count allowed_threads(const MachineProbe& probe) {
  if (probe.threads) return probe.threads;
#ifdef __linux__
  if (cpu_set_t set; sched_getaffinity(0, sizeof set, &set) == 0) return CPU_COUNT(&set);
#endif
  return max(std::thread::hardware_concurrency(), 1);
}

// The folders of the process's control group and of those above it, in version 2 or 1.
std::vector<std::string> control_groups(const MachineProbe& probe, std::string_view controller) {
  std::vector<std::string> folders;
  const std::string listing = probe.text("/proc/self/cgroup");
  for (const std::string_view line : split(listing, '\n')) {
    const auto parts = split(line, ':');
    if (parts.size() < 3) continue;
    if (!parts[1].empty() && std::ranges::count(split(parts[1], ','), controller) == 0) continue;
    for (std::string_view path = parts[2];; path = path.substr(0, path.rfind('/'))) {
      folders.push_back(
          fmt::format("/sys/fs/cgroup/{}{}/", parts[1].empty() ? "" : controller, path));
      if (!contains(path, "/")) break;
    }
  }
  return folders;
}

// The first number of a file, if that is a limit. "max" and -1 are none.
std::optional<double> limit_in(std::string_view text) {
  const auto number = parse_number(trim(text.substr(0, text.find(' '))));
  return number > 0 ? number : std::nullopt;
}

double allowed_memory(const MachineProbe& probe, double bytes) {
  for (const std::string& folder : control_groups(probe, "memory")) {
    for (const char* file : {"memory.max", "memory.limit_in_bytes"})
      bytes = std::min(bytes, limit_in(probe.text(folder + file)).value_or(bytes));
  }
  return bytes;
}

double allowed_cores(const MachineProbe& probe, double cores) {
  for (const std::string& folder : control_groups(probe, "cpu")) {
    const std::string both = probe.text(folder + "cpu.max");
    const auto quota = limit_in(both.empty() ? probe.text(folder + "cpu.cfs_quota_us") : both);
    const auto period = limit_in(both.empty() ? probe.text(folder + "cpu.cfs_period_us")
                                              : both.substr(both.find(' ') + 1));
    if (quota && period) cores = std::min(cores, *quota / *period);
  }
  return cores;
}

// Until it is calibrated: two AVX2 units at 3 GHz for each core, and a desktop's memory.
Device guessed_cpu(const std::string& model, double cores, double bytes) {
  const Count threads = max(Count::round(std::floor(cores)), 1);
  return {.name = "local-cpu",
          .title = fmt::format("{} ({}, {})", model.empty() ? "CPU" : model,
                               plural(threads, "core"), format_bytes(Count::round(bytes))),
          .peak_tflops = {{DType::Fp32, 0.096 * cores}},
          .memory_bytes = Count::round(bytes),
          .memory_gb_per_s = std::min(15 * cores, 80.0),
          .compute_units = threads,
          .maker = {"cpu"},
          .caveat = uncalibrated};
}

std::string mac_facts(const MachineProbe& probe) {
  return printed_by(probe, {"/usr/sbin/sysctl", "-i", "machdep.cpu.brand_string", "hw.memsize",
                            "hw.physicalcpu", "hw.perflevel0.physicalcpu", "iogpu.wired_limit_mb"});
}

Device mac_cpu(const std::string& facts) {
  if (number_after(facts, "hw.memsize") == 0)
    throw Error("this machine has neither Linux's /proc nor macOS's sysctl",
                "name its parts, as in --device rtx-4070+ddr5-32gb");
  const double fast_cores = number_after(facts, "hw.perflevel0.physicalcpu");
  return guessed_cpu(value_of(facts, "machdep.cpu.brand_string"),
                     fast_cores > 0 ? fast_cores : number_after(facts, "hw.physicalcpu"),
                     number_after(facts, "hw.memsize"));
}

Device apple_gpu(const MachineProbe& probe, const std::string& facts) {
  const std::string chip = value_of(facts, "machdep.cpu.brand_string");
  const double cores =
      number_after(printed_by(probe, {"/usr/sbin/ioreg", "-r", "-c", "AGXAccelerator", "-d", "1"}),
                   "\"gpu-core-count\"");
  std::optional<Device> gpu = find_listed_device(
      fmt::format("{}{}-{:.0f}gb", chip, cores > 0 ? fmt::format("-{:.0f}c", cores) : "",
                  number_after(facts, "hw.memsize") / 0x1p30));
  if (!gpu)
    throw Error(fmt::format("this machine's {} is not in the catalogue", chip),
                "save the nearest with 'ridgeline devices NAME -o mac.json', correct its figures, "
                "and give --device mac.json");
  if (const double limit_mib = number_after(facts, "iogpu.wired_limit_mb"); limit_mib > 0)
    gpu->memory_bytes = Count::round(limit_mib * 0x1p20);
  return *std::move(gpu);
}

}  // namespace

// Such files state no size, and cannot be mapped.
std::string MachineProbe::text(const std::string& path) const {
  std::ostringstream content;
  content << std::ifstream(root + path).rdbuf();
  return content.str();
}

double number_after(std::string_view text, std::string_view key) {
  const std::string value = value_of(text, key);
  return parse_number(value.substr(0, value.find(' '))).value_or(0);
}

Device detect_cpu(const MachineProbe& probe) {
  const double bytes = 1024 * number_after(probe.text("/proc/meminfo"), "MemTotal");
  if (bytes == 0) return mac_cpu(mac_facts(probe));
  const std::string info = probe.text("/proc/cpuinfo");
  const auto sockets = values_of(info, "physical id");
  const auto ids = values_of(info, "core id");
  std::set<std::pair<std::string_view, std::string_view>> physical;
  for (std::size_t i = 0; i < ids.size() && i < sockets.size(); ++i)
    physical.emplace(sockets[i], ids[i]);
  Count cores = allowed_threads(probe);
  if (!physical.empty()) cores = min(cores, physical.size());
  return guessed_cpu(value_of(info, "model name"), allowed_cores(probe, cores.real()),
                     allowed_memory(probe, bytes));
}

// Machines that share a home folder, and containers with other limits, each have their own.
std::string calibration_path(const Device& cpu) {
  return fmt::format("{}/ridgeline/calibration/{}.json", cache_home(),
                     hash_of(cpu.title.substr(0, cpu.title.rfind(','))));
}

Device with_calibration(Device cpu) {
  const std::string path = calibration_path(cpu);
  if (!is_file(path)) return cpu;
  try {
    Device measured = read_device(Json::parse(read_file(path), path));
    measured.name = cpu.name;
    measured.title = cpu.title;
    measured.memory_bytes = cpu.memory_bytes;
    return measured;
  } catch (const Error& error) {
    throw Error(error.what(), "run 'ridgeline calibrate --quick' again, or remove that file");
  }
}

Device detect_machine(const MachineProbe& probe) {
  if (probe.text("/proc/meminfo").empty()) {
    const std::string facts = mac_facts(probe);
    return value_of(facts, "machdep.cpu.brand_string").starts_with("Apple")
               ? apple_gpu(probe, facts)
               : with_calibration(mac_cpu(facts));
  }
  if (const std::string board = jetson_name(probe.text("/proc/device-tree/model")); !board.empty())
    return find_device(board);
  std::vector<Device> parts = detect_nvidia_gpus(probe);
  std::vector<Device> others = detect_amd_gpus(probe);
  const auto memory_of = [](const std::vector<Device>& cards) {
    Count bytes;
    for (const Device& card : cards) bytes += card.memory_bytes;
    return bytes;
  };
  if (memory_of(others) > memory_of(parts)) std::swap(parts, others);
  const Device cpu = detect_cpu(probe);
  const auto shares_memory = [](const Device& gpu) { return gpu.link.bandwidth_gb_per_s == 0; };
  if (const auto shared = std::ranges::find_if(parts, shares_memory); shared != parts.end()) {
    Device gpu = *shared;
    if (gpu.maker.vendor == "nvidia") gpu.memory_bytes = min(gpu.memory_bytes, cpu.memory_bytes);
    return gpu;
  }
  parts.push_back(with_calibration(cpu));
  Device machine = machine_with(std::move(parts));
  if (!others.empty())
    machine.caveat +=
        fmt::format("{}the {} is left out, since a build of llama.cpp is for one maker",
                    machine.caveat.empty() ? "" : "; ", others[0].title);
  return machine;
}

}  // namespace ridgeline
