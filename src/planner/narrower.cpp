#include "ridgeline/planner/narrower.hpp"

#include <algorithm>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/interrupt.hpp"
#include "ridgeline/core/units.hpp"

namespace ridgeline {
namespace {

bool is_better(const ExecutionPlan& plan, const ExecutionPlan& other) {
  if (!plan.feasible || !other.feasible) return plan.feasible;
  return plan.limits.objective == Objective::Time ? plan.time_ms < other.time_ms
                                                  : plan.energy_mj < other.energy_mj;
}

// The FP32 peak of some GPUs is that of TF32, which a build of an FP32 plan turns off.
Platform without_tf32(Platform platform) {
  for (Processor& processor : platform.processors) {
    Device& device = processor.device;
    if (device.strict_fp32_tflops > 0) device.peak_tflops[DType::Fp32] = device.strict_fp32_tflops;
  }
  return platform;
}

// Runtimes use TF32 unless told not to, so that is the estimate. But a limit must hold for a build.
ExecutionPlan plan_minding_tf32(const Chain& chain, const Platform& platform,
                                const PrecisionChoice& precision, const PlanRequest& request) {
  ExecutionPlan plan = make_plan(estimate_costs(chain, platform, precision), request);
  const auto uses_tf32 = [&](const PlannedLayer& layer) {
    return layer.precision == DType::Fp32 &&
           platform.processor(layer.device).device.strict_fp32_tflops > 0;
  };
  const bool plan_uses_it = std::ranges::any_of(plan.layers, uses_tf32);
  const bool has_it = std::ranges::any_of(platform.processors, [](const Processor& processor) {
    return processor.device.strict_fp32_tflops > 0;
  });
  if (!plan_uses_it && !(has_it && request.frontier)) return plan;
  ExecutionPlan strict =
      make_plan(estimate_costs(chain, without_tf32(platform), precision), request);
  // Each point of the frontier is made by setting limits.
  plan.frontier = strict.frontier;
  plan.frontier_complete = strict.frontier_complete;
  if (!plan_uses_it) return plan;
  if (plan.limits.energy_mj || plan.limits.latency_ms) {
    strict.warnings.push_back(
        fmt::format("fp32 is costed without TF32, as 'ridgeline build' makes it, so that the limit "
                    "holds; with TF32 the estimate is {} and {}",
                    format_time(plan.time_ms), format_energy(plan.energy_mj)));
    return strict;
  }
  plan.warnings.push_back(
      fmt::format("fp32 is costed with TF32, as trtexec runs it; 'ridgeline build' turns that off, "
                  "and the estimate is then {} and {}",
                  format_time(strict.time_ms), format_energy(strict.energy_mj)));
  return plan;
}

// Each by itself, and then all together.
std::vector<std::vector<UntriedType>> trials_of(const std::vector<UntriedType>& types) {
  std::vector<std::vector<UntriedType>> trials;
  for (const UntriedType& type : types) trials.push_back({type});
  if (types.size() > 1) trials.push_back(types);
  return trials;
}

}  // namespace

ExecutionPlan plan_by_estimates(const Chain& chain, const Platform& platform,
                                const PrecisionChoice& precision, const PlanRequest& request) {
  ExecutionPlan plan = plan_minding_tf32(chain, platform, precision, request);
  // A ratio would be of another energy there, so the target is kept in millijoules.
  PlanRequest same = request;
  same.limits = plan.limits;
  same.energy_ratio.reset();
  same.frontier = false;
  const auto types = untried_types(chain, platform, precision);
  std::optional<ExecutionPlan> best;
  std::string best_flags;
  for (const auto& trial : trials_of(types)) {
    PrecisionChoice narrower = precision;
    std::string flags;
    for (const UntriedType& type : trial) {
      narrower.fixed.emplace_back(type.device, type.narrower);
      flags += fmt::format(" --precision {}:{}", type.device, name_of(type.narrower));
    }
    try {
      ExecutionPlan tried = make_plan(estimate_costs(chain, platform, narrower), same);
      if (!is_better(tried, best ? *best : plan)) continue;
      best = std::move(tried);
      best_flags = flags;
    } catch (const Interrupted&) {
      throw;
    } catch (const Error&) {
      return plan;  // With its warnings that those types are untried.
    }
  }
  for (const UntriedType& type : types) std::erase(plan.warnings, type.warning());
  if (!best) return plan;
  if (request.energy_ratio)
    best_flags += fmt::format(", and --energy-target {:.6g} in place of the ratio",
                              plan.limits.energy_mj.value_or(0));
  plan.warnings.push_back(fmt::format(
      "narrower types give {}, estimated at {} and {}; if the accuracy allows it, add{}",
      plan.feasible ? "a better plan" : "a plan within the limits", format_time(best->time_ms),
      format_energy(best->energy_mj), best_flags));
  return plan;
}

}  // namespace ridgeline
