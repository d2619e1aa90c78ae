#include "ridgeline/report/schedule.hpp"

#include <algorithm>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/json_fields.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/report/chart.hpp"

namespace ridgeline {
namespace {

std::string time_or_dash(std::optional<double> ms) { return ms ? format_time(*ms) : "-"; }

std::string load_text(double load) { return fmt::format("{:.0f}%", 100 * load); }

Section schedule_heading(const Schedule& s) {
  if (!s.feasible) return {.title = "No schedule keeps the limits", .lines = {s.reason}};
  const std::string models = plural(s.models.size(), "model");
  const std::string mode = s.power_mode.empty() ? "" : fmt::format(" in the {} mode", s.power_mode);
  Section heading{
      .title = s.has_rates()
                   ? fmt::format("{} on time at {} W{}", models, format_number(s.power_w), mode)
                   : fmt::format("{} in {} and {}{}", models, format_time(s.time_ms),
                                 format_energy(s.energy_mj), mode)};
  const char* least = s.has_rates()                           ? "power"
                      : s.limits.objective == Objective::Time ? "time"
                                                              : "energy";
  const std::string within =
      fmt::format("{}with up to {} for each model", mode.empty() ? "" : "in that mode ",
                  plural(s.limits.transitions, "transition"));
  if (s.optimal) {
    heading.lines.push_back(fmt::format("That is the least {} {}, and is proven.", least, within));
  } else if (const auto gap = s.gap()) {
    heading.lines.push_back(
        fmt::format("That is the least {} found {}, and at most {:.1f}% above the best.", least,
                    within, 100 * *gap));
  } else {
    heading.lines.push_back(
        fmt::format("That is the least {} that {} found {}.", least, s.solver, within));
  }
  if (s.in_sequence_ms)
    heading.lines.push_back(fmt::format("One after another, their quickest plans take {}.",
                                        format_time(*s.in_sequence_ms)));
  if (s.idle_w > 0)
    heading.lines.push_back(
        fmt::format("The board draws {} W when idle, which is counted.", format_number(s.idle_w)));
  return heading;
}

Section schedule_models(const Schedule& s) {
  Section table{.columns = {{"Model"},
                            {"Frames/s", true},
                            {"Latency", true},
                            {"Limit", true},
                            {"Above idle", true},
                            {"Layers"}}};
  for (const ScheduledModel& model : s.models) {
    std::vector<std::string> parts;
    for (const Fragment& fragment : model.plan.fragments)
      parts.push_back(fmt::format("{}-{} on {}", fragment.first_layer,
                                  fragment.first_layer + fragment.layers - 1, fragment.device));
    table.rows.push_back({model.name, model.fps ? fmt::format("{:g}", *model.fps) : "-",
                          format_time(model.latency_ms), time_or_dash(model.max_latency_ms),
                          format_energy(model.energy_mj), join(parts)});
  }
  return table;
}

Section schedule_modes(const Schedule& s) {
  Section table{.columns = {{"Power mode"}, {"Result"}}};
  for (const ModeVerdict& mode : s.power_modes)
    table.rows.push_back(
        {mode.name, mode.power_w ? format_number(*mode.power_w) + " W" : mode.reason});
  if (table.rows.size() < 2) table.rows.clear();
  return table;
}

Section schedule_tasks(const Schedule& s) {
  Section table{.columns = {{"model"},
                            {"frame", true},
                            {"fragment_id"},
                            {"device"},
                            {"start_ms", true},
                            {"end_ms", true}}};
  for (const ScheduledTask& task : s.tasks)
    table.rows.push_back({task.model, fmt::format("{}", task.frame), task.fragment_id, task.device,
                          fmt::format("{:.6g}", task.start_ms),
                          fmt::format("{:.6g}", task.end_ms)});
  return table;
}

Section schedule_timeline(const Schedule& s) {
  constexpr std::size_t most_drawn = 2000;
  const std::span tasks = std::span(s.tasks).first(std::min(s.tasks.size(), most_drawn));
  if (tasks.empty()) return {};
  std::vector<Bar> bars;
  for (const ProcessorLoad& processor : s.processors) {
    Bar& bar = bars.emplace_back(Bar{processor.device, {}, load_text(processor.load)});
    for (const ScheduledTask& task : tasks) {
      if (task.device != processor.device) continue;
      bar.segments.push_back(
          {task.start_ms, task.end_ms, task.model,
           fmt::format("{}, frame {}, {}: {} to {}", task.model, task.frame, task.fragment_id,
                       format_time(task.start_ms), format_time(task.end_ms))});
    }
  }
  return {.title = "Timeline, from 0 to " +
                   format_time(std::ranges::max(tasks, {}, &ScheduledTask::end_ms).end_ms),
          .svg = to_svg(bars)};
}

}  // namespace

std::string render(const Schedule& schedule, OutputFormat format, bool colour) {
  if (format == OutputFormat::Json) return to_json(schedule);
  if (format == OutputFormat::Csv) return to_csv(schedule_tasks(schedule));
  Section loads{.columns = {{"Processor"}, {"Load", true}}};
  for (const ProcessorLoad& processor : schedule.processors)
    loads.rows.push_back({processor.device, load_text(processor.load)});
  Document document{schedule_heading(schedule), schedule_models(schedule), loads,
                    schedule_modes(schedule)};
  if (format == OutputFormat::Html)
    document.insert(document.begin() + 1, schedule_timeline(schedule));
  if (format != OutputFormat::Table)
    document.push_back({.title = "Warnings", .lines = schedule.warnings});
  return render(without_empty_sections(std::move(document)), format, colour);
}

std::string to_perfetto(const Schedule& schedule) {
  JsonOutput events = JsonOutput::array();
  std::map<std::string, std::size_t> rows;
  for (const ProcessorLoad& processor : schedule.processors) {
    const std::size_t row = rows.emplace(processor.device, rows.size() + 1).first->second;
    events.push_back({{"ph", "M"},
                      {"pid", 1},
                      {"tid", row},
                      {"name", "thread_name"},
                      {"args", {{"name", processor.device}}}});
  }
  for (const ScheduledTask& task : schedule.tasks) {
    // Whole microseconds, so that rounding cannot make neighbours overlap.
    const auto start = std::llround(1e3 * task.start_ms);
    events.push_back({{"ph", "X"},
                      {"pid", 1},
                      {"tid", rows[task.device]},
                      {"ts", start},
                      {"dur", std::llround(1e3 * task.end_ms) - start},
                      {"name", task.model},
                      {"args", {{"frame", task.frame}, {"fragment", task.fragment_id}}}});
  }
  return json_text({{"displayTimeUnit", "ms"}, {"traceEvents", events}});
}

std::string render_scheduled(const Build& built, OutputFormat format, bool colour) {
  Section table{
      .title = fmt::format("Built a schedule for {} in {}", name_of(built.backend), built.folder),
      .columns = {{"Model"}, {"Its own build"}}};
  for (const auto& [name, folder] : built.models) table.rows.push_back({name, folder});
  return format == OutputFormat::Csv ? to_csv(table) : render(Document{table}, format, colour);
}

std::string render_scheduled(const RunResult& result, OutputFormat format, bool colour) {
  if (format == OutputFormat::Csv) {
    Section rows{.columns = {{"model"},
                             {"predicted_ms", true},
                             {"measured_ms", true},
                             {"longest_ms", true},
                             {"frames", true},
                             {"missed", true}}};
    for (const RunResult::Scheduled& m : result.models)
      rows.rows.push_back({m.name, fmt::format("{}", m.predicted_ms),
                           fmt::format("{}", m.measured_ms), fmt::format("{}", m.longest_ms),
                           fmt::format("{}", m.frames), fmt::format("{}", m.missed)});
    return to_csv(rows);
  }
  Section table{
      .title = fmt::format("{}: predicted {}, measured {}", plural(result.models.size(), "model"),
                           format_time(result.plan.time_ms), format_time(result.measured_ms)),
      .lines = {fmt::format(
          "That is the longest latency, at percentile {:g} of {}. The median is {}.",
          result.percentile, plural(result.iterations, "round"), format_time(result.median_ms))},
      .columns = {{"Model"},
                  {"Predicted", true},
                  {"Measured", true},
                  {"Error", true},
                  {"Longest", true},
                  {"Limit", true},
                  {"Frames", true},
                  {"Missed", true}}};
  if (result.power_w)
    table.lines.push_back(fmt::format("The mean power was {} W.", format_number(*result.power_w)));
  if (result.verified)
    table.lines.emplace_back(*result.verified ? "Verified against the whole models."
                                              : "Not verified.");
  for (const RunResult::Scheduled& m : result.models)
    table.rows.push_back({m.name, format_time(m.predicted_ms), format_time(m.measured_ms),
                          format_change(m.predicted_ms, m.measured_ms), format_time(m.longest_ms),
                          time_or_dash(m.max_latency_ms), format_exact(m.frames),
                          m.max_latency_ms ? format_exact(m.missed) : "-"});
  Document document{table};
  if (format != OutputFormat::Table)
    document.push_back({.title = "Warnings", .lines = result.warnings});
  return render(without_empty_sections(std::move(document)), format, colour);
}

void scheduled_run_fields(JsonFields& f, const RunResult::Scheduled& model) {
  f.named("ModelTime", "One model's latency when a schedule runs.");
  f("name", model.name);
  f("predicted_ms", model.predicted_ms, "Of its slowest frame.");
  f("measured_ms", model.measured_ms, "Of a round's slowest frame, at `percentile` of the rounds.");
  f("longest_ms", model.longest_ms, "Of the slowest frame of all.");
  f("max_latency_ms", model.max_latency_ms, "The limit for each frame, if it has one.");
  f("frames", model.frames, "How many were timed.");
  f("missed", model.missed, "The frames that took longer than `max_latency_ms`.");
}

}  // namespace ridgeline
