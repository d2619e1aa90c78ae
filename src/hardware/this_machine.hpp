// `--device local`: the GPUs, the CPU and the memory that this process can use.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ridgeline/hardware/device.hpp"

namespace ridgeline {

/// Where the facts about a machine come from. The defaults are this one's.
struct MachineProbe {
  std::string root = {};  ///< In front of /proc, /sys and /dev.
  std::string nvml = "libnvidia-ml.so.1";
  /// What a program prints. Only a system with no /proc is asked.
  std::function<std::string(const std::vector<std::string>&)> output_of = {};
  Count threads = 0;  ///< That the process may run on; 0 asks the system.

  /// The text of a file under `root`; empty if it cannot be read.
  std::string text(const std::string& path) const;
};

/// The number after `key` at the start of a line, as in "MemTotal:  123 kB"; 0 if there is none.
double number_after(std::string_view text, std::string_view key);

/// Its cores and memory are those that a container allows. Its speeds are guessed from them.
Device detect_cpu(const MachineProbe& probe = {});
std::vector<Device> detect_nvidia_gpus(const MachineProbe& probe);
std::vector<Device> detect_amd_gpus(const MachineProbe& probe);

/// What `calibrate` has stored for that CPU, or else the CPU as it is.
Device with_calibration(Device cpu);
/// With what `calibrate` has stored for its CPU.
Device detect_machine(const MachineProbe& probe = {});

/// Where `calibrate` keeps its measurements of that CPU.
std::string calibration_path(const Device& cpu);

}  // namespace ridgeline
