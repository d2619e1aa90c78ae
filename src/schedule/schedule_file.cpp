// The "ridgeline.schedule/1" file.
#include <algorithm>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/json_fields.hpp"
#include "ridgeline/schedule/schedule.hpp"

namespace ridgeline {
namespace {

void scheduled_model_fields(JsonFields& f, const ScheduledModel& model) {
  f.named("ScheduledModel", "One model's part in a schedule, with its predicted costs.");
  f("name", model.name);
  f("fps", model.fps, "The frames that arrive a second; None if it runs once.");
  f("max_latency_ms", model.max_latency_ms, "The limit for each frame, if it has one.");
  f("latency_ms", model.latency_ms, "Of its slowest frame.");
  f("energy_mj", model.energy_mj, "Of one frame, above idle.");
  f.typed("plan", model.name.empty() ? JsonOutput() : json_of_fields(model.plan), "dict[str, Any]",
          "Its own, whose fragments are its tasks.");
}

void scheduled_task_fields(JsonFields& f, const ScheduledTask& task) {
  f.named("ScheduledTask", "One fragment of one frame, timed from the start of the schedule.");
  f("model", task.model);
  f("frame", task.frame, "Which of its model's frames, from 0.");
  f("fragment_id", task.fragment_id);
  f("device", task.device);
  f("start_ms", task.start_ms);
  f("end_ms", task.end_ms);
}

std::optional<double> optional_figure(const Json& value) {
  return value ? std::optional(value.between(1e-9, 1e12)) : std::nullopt;
}

}  // namespace

void fields(JsonFields& f, const Schedule& s) {
  const auto figure = [&](const char* key, double value, const char* doc = "") {
    f.null_if(!s.feasible, key, value, doc);
  };
  f.named("Schedule", "If it is not `feasible`, `reason` says why. Give it to `build`.");
  f("schema", schedule_schema);
  f("feasible", s.feasible);
  f.or_null("reason", s.reason);
  f("solver", s.solver);
  f("objective", s.limits.objective, "With rates, the least energy is the least mean power.");
  f("optimal", s.optimal, "Whether it is proven the best for these costs and limits.");
  f("bound", s.bound, "No schedule has less: in milliseconds, millijoules or, with rates, watts.");
  f("gap", s.gap(), "By what share of that it is higher.");
  f("max_transitions", s.limits.transitions, "The most changes of device for each model.");
  f("energy_target_mj", s.limits.energy_mj, "The limit on `energy_mj`, if there is one.");
  f("power_cap_w", s.limits.power_w, "The limit on `power_w`, if there is one.");
  figure("time_ms", s.time_ms, "When the last model ends; with rates, the longest latency.");
  figure("energy_mj", s.energy_mj, "With the idle draw. With rates, of one second.");
  figure("power_w", s.power_w, "The mean.");
  f("idle_w", s.idle_w, "The board's draw with nothing to do; 0 if that is not known.");
  f("in_sequence_ms", s.in_sequence_ms, "Of each model's quickest plan, one after another.");
  f("horizon_ms", s.horizon_ms, "With rates: for how long frames arrive in `tasks`.");
  f.or_null(
      "power_mode", s.power_mode,
      "The board's mode that is taken or, if none would do, the last tried; None with no mode.");
  f.list(
      "power_modes", s.power_modes,
      [](JsonFields& inner, const ModeVerdict& mode) {
        inner.named("PowerModeVerdict", "What was found in one of the board's power modes.");
        inner("name", mode.name);
        inner("power_w", mode.power_w, "The schedule's mean; None if none was found.");
        inner.or_null("reason", mode.reason, "Why none was found; otherwise None.");
      },
      "Those that were tried, from the lowest.");
  f.list("models", s.models, scheduled_model_fields);
  f.list("processors", s.processors, [](JsonFields& inner, const ProcessorLoad& processor) {
    inner.named("ProcessorLoad", "How busy one device is.");
    inner("device", processor.device);
    inner("load", processor.load, "The share of the time that it is busy.");
  });
  f.list("tasks", s.tasks, scheduled_task_fields, "By their starts.");
  f("warnings", s.warnings);
}

std::string to_json(const Schedule& schedule) { return json_text(json_of_fields(schedule)); }

Schedule read_schedule(const Json& object) {
  object.require_schema(schedule_schema);
  if (!object["feasible"].flag())
    throw Error("the schedule is not feasible: " + object["reason"].text_or(""),
                "schedule again within what would do");
  Schedule s{.feasible = true,
             .solver = object["solver"].text(),
             .time_ms = object["time_ms"].between(0, 1e12),
             .energy_mj = object["energy_mj"].between(0, 1e15),
             .power_w = object["power_w"].between(0, 1e15),
             .horizon_ms = optional_figure(object["horizon_ms"]),
             .power_mode = object["power_mode"].text_or("")};
  std::size_t fragments = 0;
  for (const Json& item : object["models"].items()) {
    if (std::ranges::count(s.models, item["name"].text(), &ScheduledModel::name) > 0 ||
        item["name"].text().empty())
      throw item["name"].unexpected("a name of its own");
    const ScheduledModel& model = s.models.emplace_back(
        ScheduledModel{item["name"].text(), optional_figure(item["fps"]),
                       optional_figure(item["max_latency_ms"]), item["latency_ms"].between(0, 1e12),
                       item["energy_mj"].between(0, 1e15), read_plan(item["plan"])});
    if (s.has_rates() && (!model.fps || !model.max_latency_ms))
      throw item.unexpected("a model with fps and max_latency_ms");
    fragments += model.plan.fragments.size();
  }
  if (s.models.empty()) throw object["models"].unexpected("a list of models");
  for (const Json& item : object["tasks"].items()) {
    const auto model = std::ranges::find(s.models, item["model"].text(), &ScheduledModel::name);
    if (model == s.models.end()) throw item["model"].unexpected("one of the models");
    const Fragment& fragment = model->plan.fragment(item["fragment_id"].text());
    s.tasks.push_back({model->name, item["frame"].count(0), fragment.id, fragment.device,
                       item["start_ms"].between(0, 1e12), item["end_ms"].between(0, 1e12)});
  }
  if (!s.has_rates() && s.tasks.size() != fragments)
    throw object["tasks"].unexpected("a task for each fragment");
  return s;
}

}  // namespace ridgeline
