// schedule, and the reader of its options, which research modules use too.
#include "ridgeline/report/schedule.hpp"

#include "ridgeline/commands/commands.hpp"
#include "ridgeline/commands/requests.hpp"
#include "ridgeline/core/file.hpp"
#include "ridgeline/core/format.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/onnx/external_files.hpp"
#include "ridgeline/onnx/fragments.hpp"
#include "ridgeline/schedule/board.hpp"

namespace ridgeline {
namespace {

// The models differ, so `schedule` has no options for a batch or for tokens, which remedies offer.
CostTable scheduled_costs(const ModelRequest& model, const PlatformRequest& platform) {
  try {
    CostTable table = load_costs(model, platform);
    for (std::string& warning : table.warnings)
      warning = replace_all(warning, "set it with --batch-size", "set it with --shape");
    return table;
  } catch (const Error& error) {
    const auto tokens = error.remedy().find("; or, for a language model");
    if (tokens == std::string::npos) throw;
    throw Error(error.what(), error.remedy().substr(0, tokens));
  }
}

// The "schedule" group.
struct BoardRequest {
  std::vector<Source> models;
  std::vector<Source> costs;
  PlatformRequest platform;
  Query sizes;
  std::vector<double> fps;
  std::vector<double> max_latency_ms;
  std::optional<Objective> objective;
  ScheduleRequest schedule;
};

void fields(auto& f, BoardRequest& r) {
  ScheduleRequest& s = r.schedule;
  f("models", r.models, "The models, each as 'plan' takes one", {.flag = "MODEL"});
  f("platform", r.platform.platform, "The board; see 'ridgeline platforms'",
    {.value = "NAME|FILE"});
  f("costs", r.costs, "A model's cost table, in place of estimates; give one for each model");
  precision_fields(f, r.platform.precision);
  f("shapes", r.sizes.shapes,
    "The shape of an input, in each ONNX model that leaves it open; may be repeated",
    {.value = "NAME:1,3,224,224", .flag = "--shape", .zero = true});
  f("dims", r.sizes.dims,
    "The size of a named dimension, in each ONNX model that has it; may be repeated",
    {.value = "NAME=N", .flag = "--dim", .zero = true});
  f("fps", r.fps, "Frames a second: one figure, or one for each model (default: each runs once)",
    {.most = 1e6});
  f("max_latency_ms", r.max_latency_ms,
    "The most time for a frame: one figure, or one for each model (default: its period)");
  f("power_cap", s.limits.power_w, "The most mean power of the whole board", {.value = "WATTS"});
  f("energy_target", s.limits.energy_mj,
    "The most energy of the whole board for one run of them all", {.value = "mJ"});
  f("max_transitions", s.limits.transitions,
    "The most changes of device, for each model (default 2)", {.zero = true});
  f.choice("objective", r.objective, {{"time", Objective::Time}, {"energy", Objective::Energy}},
           "What to minimise (default: time; energy with --fps, or under --max-latency-ms alone)");
  f("power_mode", s.power_mode,
    "One of the board's power modes (default: the lowest that is on time)", {.value = "NAME"});
  f("idle_w", s.idle_w, "What the board draws with nothing to do (default: the platform's)",
    {.value = "WATTS", .zero = true});
  f("contention", s.contention,
    "The factor by which tasks in one memory slow each other; 0 for none",
    {.value = "F", .zero = true, .most = 1e6});
  f("exclude", s.exclusions, "Keep all layers off a device; may be repeated", {.value = "DEVICE"});
}

struct ScheduleCommandRequest {
  BoardRequest board;
  std::string perfetto;
  std::string output;
};

void fields(auto& f, ScheduleCommandRequest& r) {
  fields(f, r.board);
  f("effort", r.board.schedule.effort,
    "How long to search, as a multiple of the usual second or so", {.value = "X", .most = 1e4});
  f("save_perfetto", r.perfetto, "Write the timeline as a trace that ui.perfetto.dev opens",
    {.value = "FILE"});
  f("output", r.output, "Write to this file; its extension picks the format",
    {.value = "FILE", .command_line_only = true});
}

std::optional<double> figure_for(std::size_t model, std::size_t models,
                                 const std::vector<double>& given, const char* flag) {
  if (given.size() > 1 && given.size() != models)
    throw UsageError(
        fmt::format("{} has {} figures for {}", flag, given.size(), plural(models, "model")),
        "give one, or one for each model");
  if (given.empty()) return std::nullopt;
  return given[given.size() == 1 ? 0 : model];
}

// Gives each of the sizes to the models that leave it open.
template <typename Sizes>
void share_out(const Query& given, Sizes Query::* sizes, const char* flag,
               std::vector<ModelRequest>& models) {
  for (const auto& size : given.*sizes) {
    bool is_used = false;
    for (ModelRequest& model : models) {
      const std::string& path = model.source.name;
      if (!canonical_name(path).ends_with(".onnx") || !is_file(path)) continue;
      if (std::ranges::count(onnx::open_input_names(path), size.first) == 0) continue;
      (model.query.*sizes).push_back(size);
      is_used = true;
    }
    if (!is_used)
      throw UsageError(fmt::format("{} names '{}', which no ONNX model leaves open", flag,
                                   printable(size.first)),
                       "check the name, or leave it out");
  }
}

std::string workload_name(const CostTable& table, const Source& costs, std::size_t model) {
  if (!table.model.name.empty()) return table.model.name;
  const std::string file = file_name(costs.name);
  const std::string stem = file.substr(0, file.rfind('.'));
  return stem.empty() || stem == "-" ? fmt::format("model-{}", model) : stem;
}

ScheduleRequest with_workloads(const BoardRequest& given) {
  const std::size_t count = std::max(given.models.size(), given.costs.size());
  if (count == 0)
    throw UsageError("there is nothing to schedule",
                     "give MODEL... and --platform, or --costs for each model");
  if (!given.models.empty() && !given.costs.empty() && given.models.size() != given.costs.size())
    throw UsageError(fmt::format("there are {} and {}", plural(given.models.size(), "model"),
                                 plural(given.costs.size(), "cost table")),
                     "give --costs for each model, in their order, or for none");
  PlatformRequest platform = given.platform;
  if (platform.platform) {
    const Platform board = with_spare_devices(load_platform(platform.platform));
    platform.platform.held = Json::parse(board.document, board.name);
  }
  ScheduleRequest request = given.schedule;
  std::vector<ModelRequest> models(count);
  for (std::size_t m = 0; m < given.models.size(); ++m) models[m].source = given.models[m];
  share_out(given.sizes, &Query::shapes, "--shape", models);
  share_out(given.sizes, &Query::dims, "--dim", models);
  for (std::size_t m = 0; m < count; ++m) {
    if (!given.costs.empty()) platform.costs = given.costs[m];
    CostTable table = scheduled_costs(models[m], platform);
    std::string name = workload_name(table, platform.costs, m);
    request.workloads.push_back({std::move(name), std::move(table),
                                 figure_for(m, count, given.fps, "--fps"),
                                 figure_for(m, count, given.max_latency_ms, "--max-latency-ms")});
  }
  const bool by_latency =
      !given.fps.empty() || (!given.max_latency_ms.empty() && !request.limits.energy_mj);
  request.limits.objective =
      given.objective.value_or(by_latency ? Objective::Energy : Objective::Time);
  return request;
}

void check_trace_file(const ScheduleCommandRequest& request) {
  const BoardRequest& board = request.board;
  const std::string& path = request.perfetto;
  std::vector<Source> others = board.models;
  others.insert(others.end(), board.costs.begin(), board.costs.end());
  others.insert(others.end(), {board.platform.platform, Source{request.output}});
  for (const Source& other : others) {
    if (other.name == path || same_file(other.name, path))
      throw Error(fmt::format("--save-perfetto names {}, which the command uses already", path),
                  "write to another file");
    onnx::check_not_external_data(other.name, path);
  }
  check_writable(path);
}

Outcome run_schedule_command(const ScheduleCommandRequest& request) {
  if (!request.perfetto.empty()) check_trace_file(request);
  Schedule schedule = make_schedule(with_workloads(request.board));
  if (schedule.feasible && !request.perfetto.empty())
    write_file(request.perfetto, to_perfetto(schedule));
  return schedule_outcome(std::move(schedule));
}

}  // namespace

std::vector<Option> schedule_options() { return options_of<BoardRequest>(); }

ScheduleRequest schedule_request_of(const Arguments& arguments) {
  return with_workloads(request_of<BoardRequest>(arguments));
}

Outcome schedule_outcome(Schedule schedule) { return feasible_outcome(std::move(schedule)); }

Command schedule_command() {
  return with_request(
      {.name = "schedule",
       .help =
           "Several models side by side on one board, at their frame rates and under a power cap",
       .example =
           "schedule detector.onnx depth.onnx --platform agx-orin --fps 30,15 --power-cap 20",
       .describe_result = [](JsonFields& f) { fields(f, Schedule{}); }},
      run_schedule_command);
}

}  // namespace ridgeline
