#pragma once

#include "ridgeline/report/document.hpp"
#include "ridgeline/serving/launch.hpp"

namespace ridgeline {

struct SizingReport {
  Sizing sizing;
  Checkpoint checkpoint;
};

/// JSON has the schema "ridgeline.sizing/1". CSV lists the candidates.
std::string render(const SizingReport& report, OutputFormat format, bool colour = false);

/// JSON is the file. The others show the errors.
std::string render(const Coefficients& coefficients, OutputFormat format, bool colour = false);

std::string to_json(const SizingReport& report);

}  // namespace ridgeline
