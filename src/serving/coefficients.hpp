#pragma once

#include <map>

#include "ridgeline/roofline/kernels.hpp"

namespace ridgeline {

/// What a serving engine adds to its kernels.
struct EngineCoefficients {
  double prefill_scale = 1;
  double decode_scale = 1;
  double layer_us = 15;
  double sequence_us = 30;  ///< Scheduling and sampling, per sequence and step.
  double request_ms = 10;
  double queue = 0.5;         ///< Prompts ahead of a new one, per square root of the batch.
  double layer_floor_us = 0;  ///< For an engine that launches each kernel from Python.
};

/// Absolute errors, and the 10th and 90th percentiles of measured over predicted.
struct ErrorSpread {
  Count rows;
  double median = 0;
  double p90 = 0;
  double low = 1;
  double high = 1;
};

struct Coefficients {
  std::vector<DeviceFit> devices;
  std::map<std::string, EngineCoefficients> engines;  ///< "others" is fitted to all at once.
  /// By test ("check", "other_source", "other_gpu"), then by quantity.
  std::map<std::string, std::map<std::string, ErrorSpread>> errors;
  std::vector<std::string> credits;
};

const Coefficients& shipped_coefficients();

/// The "ridgeline.coefficients/1" file.
Coefficients read_coefficients(const Json& object);
std::string to_json(const Coefficients& coefficients);

const std::vector<std::string>& engine_names();

/// Its own; for SGLang, vLLM's; or else those of all engines together.
const EngineCoefficients& engine_coefficients(const Coefficients& coefficients,
                                              const std::string& engine);

}  // namespace ridgeline
