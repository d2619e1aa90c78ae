#pragma once

#include "ridgeline/backends/options.hpp"
#include "ridgeline/hardware/platform.hpp"
#include "ridgeline/planner/cost_table.hpp"

namespace ridgeline {

/// This machine: a Jetson's entry in the catalogue, or else a device for each execution provider
/// that is installed, with CPU devices that differ in threads and precision.
Platform host_platform(const BackendOptions& options = {});

/// Gives the CPU devices of a table of `host_platform` their roofs, since that platform's are
/// guesses. The peaks are `calibrate`'s if it has run. It takes a second for each count of threads.
void add_host_roofs(CostTable& table, const Platform& host);

/// Measures this machine's CPU, and stores that for `find_device("local")`: its roofs, with ONNX
/// Runtime unless it is `quick`, and any llama.cpp on PATH. `threads` of 0 means all cores.
Device calibrate(Count threads = 0, const BackendOptions& options = {}, bool quick = false);

}  // namespace ridgeline
