// The groups of options that several commands share. For source files only.
#pragma once

#include "ridgeline/backends/options.hpp"
#include "ridgeline/commands/options.hpp"
#include "ridgeline/core/log.hpp"
#include "ridgeline/planner/estimate.hpp"
#include "ridgeline/planner/plan.hpp"

namespace ridgeline {

/// The "model" group.
struct ModelRequest {
  Source source;
  Query query;
};

void model_field(auto& f, Source& source, bool required) {
  f("model", source,
    "A config.json or its folder, a Hub id (org/name[@revision]), an ONNX file or a trace",
    {.flag = "MODEL", .required = required, .python_type = "ModelLike"});
}

void fields(auto& f, ModelRequest& r) {
  model_field(f, r.source, false);
  fields(f, r.query);
}

/// Throws if no model is given.
Model load(const ModelRequest& request);
/// The same, ready to be placed. `onnx` is the value of --onnx, which may stand for MODEL.
Chain load_chain(ModelRequest request, const std::string& onnx = "");

/// The "platform" group.
struct PlatformRequest {
  Source platform;
  Source costs;
  PrecisionChoice precision;
};

void precision_fields(auto& f, PrecisionChoice& r) {
  f("min_precision", r.minimum, "Lower no layer below this type: fp32, fp16 or int8");
  f("precision", r.fixed, "Run a device in this one of its types; may be repeated",
    {.value = "DEVICE:T"});
}

void fields(auto& f, PlatformRequest& r) {
  f("platform", r.platform, "The board; see 'ridgeline platforms'", {.value = "NAME|FILE"});
  f("costs", r.costs, "A cost table, in place of estimates");
  precision_fields(f, r.precision);
}

/// "host", or no name at all, is this machine, which a worker with these `options` describes.
Platform load_platform(const Source& source, const BackendOptions& options = {});

/// Given, estimated, or both.
CostTable load_costs(const ModelRequest& model, const PlatformRequest& platform);

/// The "limits" group.
struct LimitsRequest {
  PlanRequest plan;
  std::optional<Objective> objective;
  std::string format;  ///< These two tell whether a page is wanted, which draws the frontier.
  std::string output;
};

void fields(auto& f, LimitsRequest& r) {
  PlanRequest& p = r.plan;
  f("energy_target", p.limits.energy_mj,
    "The most energy of the whole board for one inference, in millijoules", {.value = "mJ"});
  f("energy_ratio", p.energy_ratio, "The most energy, as a share of that on the GPU alone",
    {.value = "R"});
  f("max_latency_ms", p.limits.latency_ms, "The most time for one inference");
  f("max_transitions", p.limits.transitions, "The most changes of device", {.zero = true});
  f("max_error", p.limits.error,
    "The most relative error of the outputs; needs costs from 'profile --calibration-dir'",
    {.value = "E"});
  f.choice("objective", r.objective, {{"time", Objective::Time}, {"energy", Objective::Energy}},
           "What to minimise (default: time; energy under --max-latency-ms alone)");
  f("pin", p.pins, "Put layers (a name, a glob or 3-10) on a device; may be repeated",
    {.value = "LAYERS:DEVICE", .may_be_empty = true, .python_type = "Rules"});
  f("exclude", p.exclusions, "Keep layers, or all, off a device; may be repeated",
    {.value = "[LAYERS:]DEVICE", .may_be_empty = true, .python_type = "Rules"});
  f("inputs_on", p.inputs_on, "Where the model's inputs start (default: the local host)",
    {.value = "DEVICE|NODE"});
  f("outputs_on", p.outputs_on, "Where its outputs must end (default: the local host)",
    {.value = "DEVICE|NODE"});
  f("frontier", p.frontier,
    "The plans that no other beats in both time and energy; CSV and JSON list them all");
  f("format", r.format, "table, markdown, csv, json or html",
    {.value = "FORMAT", .command_line_only = true});
  f("output", r.output, "Write to this file; its extension picks the format",
    {.value = "FILE", .command_line_only = true});
}

/// The "general" group.
struct GeneralRequest {
  std::optional<LogLevel> log_level;
  bool verbose = false;
};

void fields(auto& f, GeneralRequest& r) {
  using enum LogLevel;
  f.choice("log_level", r.log_level,
           {{"debug", Debug}, {"info", Info}, {"warning", Warning}, {"error", Error}},
           "What is said on standard error (default: warning)");
  f("verbose", r.verbose, "The same as --log-level info");
}

/// The "dla", "build" and "calibration" groups, with --nvtx.
struct BackendRequest {
  std::string onnx;
  NamedShapes shapes;
  BackendOptions options;
};

void worker_fields(auto& f, BackendOptions& o) {
  f("worker_timeout", o.timeout_s, "How long the back end may be silent (default 600)",
    {.value = "SECONDS"});
  f("nvtx", o.nvtx, "Mark the back end's stages as NVTX ranges, where NVTX is installed");
}

void verification_fields(auto& f, BackendRequest& r) {
  f("onnx", r.onnx, "The ONNX model; for a plan, in place of the path that it records",
    {.value = "FILE"});
  f("max_error", r.options.max_error,
    "The relative error that outputs may have (default: the plan's budget, or by precision)",
    {.value = "E"});
}

void dla_fields(auto& f, BackendRequest& r) {
  f("dla_core", r.options.dla_core, "The DLA core to use (default 0)", {.zero = true});
}

void build_fields(auto& f, BackendRequest& r) {
  BackendOptions& o = r.options;
  verification_fields(f, r);
  f.choice("backend", o.backend,
           {{"onnxruntime", Backend::OnnxRuntime},
            {"ort", Backend::OnnxRuntime},
            {"onnx", Backend::OnnxRuntime},
            {"tensorrt", Backend::TensorRt}},
           "The first three are one (default: tensorrt on a platform with a DLA)");
  f("workspace", o.workspace_gib, "The builder's scratch memory", {.value = "GIB"});
  f("optimization_level", o.optimization_level, "0 to 5 for TensorRT, 0 to 3 for ONNX Runtime",
    {.zero = true});
  f("shapes", r.shapes, "The shape of an ONNX input; may be repeated",
    {.value = "NAME:1,3,224,224", .flag = "--shape", .zero = true});
  f("min_shape", o.min_shapes, "The least size of a dynamic input, for TensorRT",
    {.value = "NAME:1,3,224,224", .zero = true});
  f("max_shape", o.max_shapes, "The most size of a dynamic input, for TensorRT",
    {.value = "NAME:8,3,224,224", .zero = true});
  f("timing_cache", o.timing_cache, "Kernel timings to read, and to bring up to date",
    {.value = "FILE"});
  f("calibration_cache", o.calibration_cache,
    "INT8 scales to read, or to write if it does not exist", {.value = "FILE"});
  f("direct_io", o.direct_io, "Allow no reformatting of the engine's inputs and outputs");
  f("prefer_precision_constraints", o.prefer_precision_constraints,
    "Let the builder depart from a layer's precision");
  f("reject_empty_algorithms", o.reject_empty_algorithms,
    "Fail if a layer is left with no algorithm");
  f("ignore_timing_mismatch", o.ignore_timing_mismatch, "Use a timing cache from another device");
  f("cache", o.cache, "Reuse an earlier build of the same model, options and device");
  worker_fields(f, o);
}

void fields(auto& f, BackendRequest& r) {
  dla_fields(f, r);
  build_fields(f, r);
  fields(f, r.options.calibration);
}

/// With the status that says whether it is feasible.
template <typename Result>
Outcome feasible_outcome(Result result) {
  const auto status = result.feasible ? Outcome::Status::Done : Outcome::Status::Infeasible;
  std::string reason = result.reason;
  Outcome outcome = outcome_of(std::move(result));
  outcome.status = status;
  outcome.reason = std::move(reason);
  return outcome;
}

Command analyze_command();
Command inspect_command();
Command size_command();
Command simulate_command();
Command fit_command();
Command plan_command();
Command compare_command();
Command schedule_command();
/// The "schedule" group.
std::vector<Option> schedule_options();
Command repair_command();
Command profile_command();
Command build_command();
Command run_command();
Command calibrate_command();
Command devices_command();
Command platforms_command();

}  // namespace ridgeline
