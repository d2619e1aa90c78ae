#pragma once

#include "ridgeline/serving/measurements.hpp"

namespace ridgeline {

/// Fits what the measurements cover, and keeps the rest of `base`. Rows that are held out are only
/// scored. With several sources or GPUs, the errors of leaving each out set the ranges.
Coefficients fit_coefficients(const Measurements& measurements, Coefficients base);

}  // namespace ridgeline
