// plan, and the readers of its options, which research modules use too.
#include "ridgeline/report/plan.hpp"

#include "ridgeline/backends/host.hpp"
#include "ridgeline/commands/command_line.hpp"
#include "ridgeline/commands/commands.hpp"
#include "ridgeline/commands/requests.hpp"
#include "ridgeline/core/format.hpp"
#include "ridgeline/planner/edit.hpp"
#include "ridgeline/planner/narrower.hpp"

namespace ridgeline {
namespace {

struct CostsRequest {
  ModelRequest model;
  PlatformRequest platform;
};

void fields(auto& f, CostsRequest& r) {
  fields(f, r.model);
  fields(f, r.platform);
}

struct PlacementRequest {
  CostsRequest costs;
  LimitsRequest limits;
  Arguments arguments;
};

void fields(auto& f, PlacementRequest& r) {
  fields(f, r.costs);
  fields(f, r.limits);
}

void check_precisions(const CostTable& table, const PrecisionChoice& choice) {
  for (const auto& [device, dtype] : choice.fixed) {
    for (const CostLayer& layer : table.layers) {
      const auto& cost = layer.costs[table.device_index(device)];
      if (!cost || cost->basis == Basis::Estimated || cost->precision.value_or(dtype) == dtype)
        continue;
      throw Error(fmt::format("--precision sets {} to {}, but its costs are for {}", device,
                              name_of(dtype), name_of(*cost->precision)),
                  "profile again with that --precision, or leave it out");
    }
  }
}

// What decides how fast a device is. Powers and efficiencies may be refitted between releases.
bool is_same_hardware(const Processor& a, const Processor& b) {
  return a.kind == b.kind && a.device.peak_tflops == b.device.peak_tflops &&
         a.device.memory_gb_per_s == b.device.memory_gb_per_s &&
         a.runtime.provider == b.runtime.provider && a.runtime.threads == b.runtime.threads;
}

void check_platform(const CostTable& given, const Platform& platform) {
  if (given.platform.empty()) return;
  const Platform theirs = read_platform(Json::parse(given.platform, "the cost table's platform"));
  for (const Processor& measured : theirs.processors) {
    const auto ours = std::ranges::find(platform.processors, measured.name, &Processor::name);
    if (std::ranges::count(given.devices, measured.name, &CostDevice::name) == 0 ||
        (ours != platform.processors.end() && is_same_hardware(*ours, measured)))
      continue;
    throw Error(fmt::format("the costs are those of {}, whose {} is not one of {}", theirs.title,
                            measured.name, platform.title),
                "profile on that platform, or leave out --costs or --platform");
  }
}

// A table alone has its model's shapes and its precisions built in.
void refuse_model_options(const CostsRequest& request) {
  const char* given = nullptr;
  if (request.model.query != Query{}) given = "an option that describes the model";
  if (request.platform.platform) given = "--platform";
  if (!request.platform.precision.fixed.empty()) given = "--precision";
  if (given != nullptr)
    throw UsageError(fmt::format("{} is given without MODEL", given),
                     "give MODEL and --platform too, or leave it out");
}

Platform required_platform(const Source& source) {
  if (!source)
    throw UsageError("no --platform is given",
                     "add one, such as --platform agx-orin; 'ridgeline platforms' lists them");
  return load_platform(source);
}

CostTable load_costs(const CostsRequest& request) {
  const auto& [board, costs, precision] = request.platform;
  if (!request.model.source && !costs)
    throw UsageError("there is nothing to place", "give MODEL and --platform, or --costs");
  if (!request.model.source) refuse_model_options(request);
  std::optional<CostTable> given;
  if (costs) given = read_cost_table(costs.document());
  if (!request.model.source) return *std::move(given);
  const Platform platform =
      given && !given->platform.empty() && !board
          ? read_platform(Json::parse(given->platform, "the cost table's platform"))
          : required_platform(board);
  const Chain chain = load_chain(request.model);
  CostTable table = estimate_costs(chain, platform, precision);
  if (!given) return table;
  for (const UntriedType& type : untried_types(chain, platform, precision)) {
    if (std::ranges::count(given->devices, type.device, &CostDevice::name) > 0)
      std::erase(table.warnings, type.warning());
  }
  check_platform(*given, platform);
  table = with_given_costs(std::move(table), *given);
  check_precisions(table, precision);
  return table;
}

PlanRequest completed(const LimitsRequest& given, const PrecisionChoice& precision) {
  PlanRequest request = given.plan;
  Limits& limits = request.limits;
  if (request.energy_ratio && limits.energy_mj)
    throw UsageError("--energy-target and --energy-ratio are both given", "give one of them");
  const bool by_latency = limits.latency_ms && !limits.energy_mj && !request.energy_ratio;
  limits.objective = given.objective.value_or(by_latency ? Objective::Energy : Objective::Time);
  request.min_precision = precision.minimum;
  request.frontier |= canonical_name(given.format) == "html" ||
                      output_format_of(given.output) == OutputFormat::Html;
  return request;
}

Outcome run_plan(const PlacementRequest& request) {
  const auto& [model, platform] = request.costs;
  const PlanRequest wanted = completed(request.limits, platform.precision);
  ExecutionPlan plan;
  if (platform.costs || !model.source) {
    plan = make_plan(load_costs(request.costs), wanted);
  } else {
    const Platform board = required_platform(platform.platform);
    plan = plan_by_estimates(load_chain(model), board, platform.precision, wanted);
  }
  plan.command =
      command_line("plan", request.arguments,
                   "--energy-target --energy-ratio --max-latency-ms --objective --frontier");
  return plan_outcome(std::move(plan));
}

}  // namespace

Chain load_chain(ModelRequest request, const std::string& onnx) {
  if (request.source && !onnx.empty())
    throw UsageError("the model is given twice", "name one model; see --help");
  if (!onnx.empty()) request.source.name = onnx;
  request.query.for_placement = true;
  return make_chain(load(request));
}

CostTable load_costs(const ModelRequest& model, const PlatformRequest& platform) {
  return load_costs(CostsRequest{model, platform});
}

Platform load_platform(const Source& source, const BackendOptions& options) {
  if (source.held) return read_platform(*source.held);
  if (!source || canonical_name(source.name) == "host") return host_platform(options);
  return find_platform(source.name);
}

Chain chain_of(const Arguments& arguments) {
  return load_chain(request_of<ModelRequest>(arguments), arguments.text("--onnx"));
}

Platform platform_of(const Arguments& arguments) {
  return load_platform(request_of<PlatformRequest>(arguments).platform,
                       backend_options_of(arguments));
}

PrecisionChoice precision_of(const Arguments& arguments) {
  return request_of<PlatformRequest>(arguments).precision;
}

CostTable cost_table_of(const Arguments& arguments) {
  auto request = request_of<CostsRequest>(arguments);
  if (!request.model.source) request.model.source.name = arguments.text("--onnx");
  return load_costs(request);
}

PlanRequest plan_request_of(const Arguments& arguments) {
  return completed(request_of<LimitsRequest>(arguments), precision_of(arguments));
}

Outcome plan_outcome(ExecutionPlan plan) { return feasible_outcome(std::move(plan)); }

Command plan_command() {
  return with_request(
      {.name = "plan",
       .help = "The best placement across devices, within limits on energy, time, error and "
               "transitions",
       .example = "plan resnet50.onnx --platform agx-orin --energy-ratio 0.8 --max-transitions 2 "
                  "-o plan.json",
       .describe_result = [](JsonFields& f) { fields(f, ExecutionPlan{}); }},
      run_plan);
}

}  // namespace ridgeline
