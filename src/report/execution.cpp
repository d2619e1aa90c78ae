#include "ridgeline/report/execution.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/json_fields.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/report/figures.hpp"
#include "ridgeline/report/measured_roofline.hpp"
#include "ridgeline/report/plan.hpp"
#include "ridgeline/report/schedule.hpp"

namespace ridgeline {
namespace {

Section cost_layers(const CostTable& table) {
  Section section{.columns = {{"layer", true}, {"name"}, {"output_bytes", true}}};
  for (const CostDevice& device : table.devices)
    section.columns.insert(section.columns.end(),
                           {{device.name + "_ms", true}, {device.name + "_mj", true}});
  for (const CostLayer& layer : table.layers) {
    std::vector<std::string> row{std::to_string(section.rows.size()), layer.name,
                                 fmt::format("{}", layer.output_bytes)};
    for (const auto& cost : layer.costs)
      row.insert(row.end(), {cost ? fmt::format("{:.6g}", cost->time_ms) : "",
                             cost ? fmt::format("{:.6g}", cost->energy_mj) : ""});
    section.rows.push_back(std::move(row));
  }
  return section;
}

Document cost_summary(const CostTable& table) {
  Section devices{.title = fmt::format("{}: the costs of {}", table.model.name,
                                       plural(table.layers.size(), "layer")),
                  .columns = {{"Device"},
                              {"Layers", true},
                              {"Time", true},
                              {"Times are"},
                              {fmt::format("Energy ({})", name_of(table.energy_basis)), true}}};
  Section hops{.columns = {{fmt::format("Hand-over ({})", name_of(table.transition_basis))},
                           {"Fixed", true},
                           {"Per MiB", true}}};
  for (std::size_t d = 0; d < table.devices.size(); ++d) {
    if (!runs_any_layer(table, d)) continue;
    LayerCost sum;
    Count layers;
    std::set<std::string_view> bases;
    for (const CostLayer& layer : table.layers) {
      if (!layer.costs[d]) continue;
      sum = {sum.time_ms + layer.costs[d]->time_ms, sum.energy_mj + layer.costs[d]->energy_mj};
      layers += 1;
      bases.insert(name_of(layer.costs[d]->basis));
    }
    devices.rows.push_back({table.devices[d].name, format_exact(layers), format_time(sum.time_ms),
                            join(bases), format_energy(sum.energy_mj)});
    for (std::size_t to = 0; to < table.devices.size(); ++to) {
      if (to == d || !runs_any_layer(table, to)) continue;
      hops.rows.push_back({table.devices[d].name + " to " + table.devices[to].name,
                           format_time(table.transition(d, to).time_base_ms),
                           format_time(table.transition(d, to).time_per_mib_ms)});
    }
  }
  Section notes;
  for (std::size_t d = 0; d < table.devices.size(); ++d) {
    std::optional<double> error;
    for (const CostLayer& layer : table.layers) {
      if (layer.costs[d] && layer.costs[d]->error)
        error = std::hypot(error.value_or(0), *layer.costs[d]->error);
    }
    if (!error) continue;
    notes.lines.push_back(fmt::format(
        "{} has an error of {:.3g} over all its layers, and {:.3g} with a budget's margin.",
        table.devices[d].name, *error, *error * table.error_margin));
  }
  for (std::size_t d = 0; d < table.devices.size(); ++d) {
    if (!runs_any_layer(table, d))
      notes.lines.push_back(
          fmt::format("{} runs no layer: {}.", table.devices[d].name, table.layers[0].refusals[d]));
  }
  if (table.contention && table.contention->basis == Basis::Measured)
    notes.lines.push_back(
        fmt::format("Side by side, two runs of the model show a contention factor of {:.3g}.",
                    table.contention->factor));
  return without_empty_sections({devices, hops, notes});
}

JsonOutput recording_json(const Recording& recording) {
  JsonOutput layers = JsonOutput::array();
  for (const RecordedLayer& layer : recording.layers)
    layers.push_back({{"name", layer.name},
                      {"time_ms", nullable(layer.time_ms)},
                      {"device", layer.device},
                      {"onnx_nodes", layer.onnx_nodes}});
  return {
      {"file", recording.file},
      {"kind", recording.kind},
      {"device", recording.device},
      {"tensorrt_version", recording.version},
      {"passed", nullable(recording.passed)},
      {"precision", recording.precision ? JsonOutput(name_of(*recording.precision)) : JsonOutput()},
      {"latency_ms", nullable(recording.latency_ms)},
      {"power_w", nullable(recording.power_w)},
      {"samples", recording.samples},
      {"rails_w", recording.rails},
      {"layers", layers},
      {"fallbacks", recording.fallbacks},
      {"errors", recording.errors}};
}

std::optional<double> measured_ms_of(const RunResult& result, const Fragment& fragment) {
  const auto found = std::ranges::find(result.fragments, fragment.id, &RunResult::Timed::name);
  return found == result.fragments.end() ? std::nullopt : std::optional(found->measured_ms);
}

std::string energy_line(const RunResult& result) {
  const std::string predicted = "Energy: predicted " + format_energy(result.plan.energy_mj);
  if (!result.measured_mj) return predicted + ", and not checked, since no power was measured.";
  return fmt::format("{}, measured {} at {} W ({}).", predicted, format_energy(*result.measured_mj),
                     format_number(result.power_w.value_or(0)),
                     format_change(result.plan.energy_mj, *result.measured_mj));
}

void agreement_fields(JsonFields& f, const std::vector<OutputError>& outputs) {
  f("top1_agreement", lowest(outputs, &OutputError::top1_agreement),
    "The share of rows of scores that peak where the model's do, in the output with the least.");
  f("cosine_similarity", lowest(outputs, &OutputError::cosine_similarity),
    "The mean over rows, in the output with the least.");
  f.list("outputs", outputs, [](JsonFields& inner, const OutputError& output) {
    inner.named("OutputError", "One output of a build, against the whole model's.");
    inner("name", output.name);
    inner("relative_error", output.relative_error,
          "The L2 norm of the difference over the model's; None if it is empty, or has another "
          "shape.");
    inner("max_error", output.max_error, "The limit on `relative_error`.");
    inner("top1_agreement", output.top1_agreement, "None unless its rows are scores.");
    inner("cosine_similarity", output.cosine_similarity,
          "The mean over rows; None if they could not be compared.");
  });
}

Section agreement_table(const std::vector<OutputError>& outputs, OutputFormat format) {
  Section table{.columns = {{"Output"},
                            {"Relative error", true},
                            {"Top-1 agreement", true},
                            {"Cosine similarity", true}}};
  for (const auto& [name, error, limit, top1, cosine] : outputs) {
    table.rows.push_back({name, error ? fmt::format("{:.3g}", *error) : "-",
                          top1 ? fmt::format("{:.1f}%", 100 * *top1) : "-",
                          cosine ? fmt::format("{:.6f}", *cosine) : "-"});
  }
  return first_rows(std::move(table), format == OutputFormat::Table ? 8 : SIZE_MAX);
}

std::string budget_line(const BudgetCheck& check, const std::string& metric) {
  return fmt::format(
      "On {} held out of calibration, {} is {:.3g}, and {:.3g} with its margin: within {:g}{}.",
      check.batches == 1 ? "1 batch" : fmt::format("{} batches", check.batches),
      metric.empty() ? "the error" : "the metric " + metric, check.error, check.bound,
      check.max_error,
      check.replans ? fmt::format(", after {}", plural(check.replans, "new plan")) : "");
}

Section run_table(const RunResult& result, bool exact) {
  const auto time = [&](double ms) { return exact ? fmt::format("{}", ms) : format_time(ms); };
  Section table{.columns = {{exact ? "fragment_id" : "Fragment"},
                            {exact ? "device" : "Device"},
                            {exact ? "predicted_ms" : "Predicted", true},
                            {exact ? "measured_ms" : "Measured", true}},
                .ends_with_total = true};
  const auto add = [&](const std::string& name, const std::string& device, double predicted,
                       std::optional<double> measured) {
    table.rows.push_back({name, device, time(predicted), measured ? time(*measured) : ""});
    if (!exact) table.rows.back().push_back(measured ? format_change(predicted, *measured) : "");
  };
  if (!exact) table.columns.push_back({"Error", true});
  for (const Fragment& fragment : result.plan.fragments)
    add(fragment.id, fragment.device, fragment.total_ms(), measured_ms_of(result, fragment));
  add("Total", "", result.plan.time_ms, result.measured_ms);
  return table;
}

}  // namespace

void fields(JsonFields& f, const Build& built) {
  const ExecutionPlan& plan = built.plan;
  std::map<std::string, std::vector<std::string>> layers;
  for (const Baseline& baseline : plan.baselines) layers[baseline.device] = {};
  for (const PlannedLayer& layer : plan.layers) layers[layer.device].push_back(layer.name);
  f.named("Build", "A folder that `run` takes.");
  f("schema", "ridgeline.built/1");
  f("folder", built.folder);
  f("backend", built.backend);
  f("plan_id", plan.id,
    "Of the plan that was built, which an accuracy budget may have made anew; empty for a "
    "schedule.");
  f("time_ms", plan.time_ms, "The plan's prediction for one run.");
  f("energy_mj", plan.energy_mj, "Likewise; for a schedule with rates, of one second.");
  f("transitions", plan.transitions, "The plan's changes of device; 0 for a schedule.");
  f("layers", layers, "The names of those on each device.");
  f("files", built.files);
  f("departures", built.departures, "Where the runtime did not follow the plan.");
  f("relative_error", built.relative_error,
    "Of an INT8 build's outputs, on its calibration data; with a budget, on held-out data.");
  agreement_fields(f, built.outputs);
  f.object(
      "budget", built.budget,
      [](JsonFields& inner, const BudgetCheck& check) {
        inner.named("BudgetCheck", "A build against its accuracy budget, on held-out data.");
        inner("max_error", check.max_error, "The budget.");
        inner("error", check.error,
              "The mean over batches: of the worst output, or of the metric.");
        inner("bound", check.bound,
              "`error` with a margin for other data. It is within `max_error`.");
        inner("batches", check.batches, "How many were held out of calibration.");
        inner("replans", check.replans, "How many plans were over the budget before this one.");
      },
      "None without an accuracy budget.");
  f.when(!built.models.empty(),
         [&] { f("models", built.models, "Of a schedule: each model's own build."); });
  f("reused", built.reused, "Whether it came from the cache.");
  f("warnings", built.warnings);
}

void fields(JsonFields& f, const RunResult& result) {
  const ExecutionPlan& plan = result.plan;
  f.named("Run", "A build's measured time beside the predicted.");
  f("schema", "ridgeline.run/1");
  f("plan_id", plan.id);
  f("predicted_ms", plan.time_ms);
  f("measured_ms", result.measured_ms, "At `percentile` of the runs.");
  f("percentile", result.percentile, "Which of the runs is taken for the time, from 0 to 100.");
  f("median_ms", result.median_ms);
  f("p95_ms", result.p95_ms);
  f("spread", result.spread, "The interquartile range of the runs, as a share of their median.");
  f("iterations", result.iterations, "The timed runs.");
  f("time_basis", plan.time_basis,
    "Where the predicted times come from, such as measured or estimated.");
  f("predicted_mj", plan.energy_mj,
    "The energy of one run; for a schedule with rates, of one second.");
  f("measured_mj", result.measured_mj, "`power_w` times `measured_ms`. Both need a meter.");
  f("power_w", result.power_w, "The mean while it runs; None without a meter.");
  f("energy_basis", plan.energy_basis, "Where the predicted energy comes from.");
  f.list("fragments", plan.fragments, [&](JsonFields& inner, const Fragment& fragment) {
    inner.named("FragmentTime", "One fragment's measured time beside the predicted.");
    inner("fragment_id", fragment.id);
    inner("device", fragment.device);
    std::vector<std::string> layers;
    for (std::size_t i = 0; i < plan.layers.size(); ++i) {
      if (i >= fragment.first_layer && i < fragment.first_layer + fragment.layers)
        layers.push_back(plan.layers[i].name);
    }
    inner("layers", layers, "Their names.");
    inner("predicted_ms", fragment.total_ms(),
          "With its hand-over, and the model's inputs and outputs that cross a link.");
    inner("measured_ms", measured_ms_of(result, fragment),
          "None for a TensorRT engine, which runs as a whole.");
  });
  f.map(
      "features", result.features, &RunResult::Timed::name,
      [&](JsonFields& inner, const RunResult::Timed& feature) {
        inner.named("FeatureTime", "The whole build's time with one feature on.");
        inner("measured_ms", feature.measured_ms);
        inner("speedup", result.measured_ms / feature.measured_ms,
              "The time without it, over that with it.");
      },
      "The times with `overlap_io` and `micro_batching`, where the plan sets them.");
  f.when(!result.models.empty(),
         [&] { f.list("models", result.models, scheduled_run_fields, "Of a schedule."); });
  f("max_abs_error", result.max_abs_error, "This and the next six need `verify`.");
  f("relative_error", result.relative_error,
    "The L2 norm of the difference from the whole model's outputs, over theirs.");
  agreement_fields(f, result.outputs);
  f("verified", result.verified,
    "Whether the outputs could be compared, and each is within its limit.");
  f.or_null("reason", result.reason, "Why it is not verified; otherwise None.");
  f("warnings", result.warnings);
}

std::string render(const CostTable& table, OutputFormat format, bool colour) {
  if (format == OutputFormat::Json) return to_json(table);
  if (format == OutputFormat::Csv) return to_csv(cost_layers(table));
  Document document = cost_summary(table);
  if (format == OutputFormat::Html) {
    std::vector<ProfiledDevice> devices;
    for (std::size_t d = 0; d < table.devices.size(); ++d) {
      if (runs_any_layer(table, d)) devices.push_back({&table, d, table.devices[d].name});
    }
    document.insert(document.begin() + 1, measured_roofline(devices));
  }
  if (format != OutputFormat::Table) document.push_back(cost_layers(table));
  return render(document, format, colour);
}

std::string render(const std::vector<Recording>& recordings, OutputFormat format, bool colour) {
  JsonOutput list = JsonOutput::array();
  Section table{.columns = {{"File"},
                            {"Kind"},
                            {"Layers", true},
                            {"On DLA", true},
                            {"Fell back", true},
                            {"Latency", true},
                            {"Board W", true},
                            {"Notes"}}};
  for (const Recording& recording : recordings) {
    list.push_back(recording_json(recording));
    table.rows.push_back(
        {recording.file, recording.kind, format_exact(recording.layers.size()),
         format_exact(std::ranges::count(recording.layers, "dla", &RecordedLayer::device)),
         format_exact(recording.fallbacks.size()),
         recording.latency_ms ? format_time(*recording.latency_ms) : "",
         recording.power_w ? format_number(*recording.power_w) : "",
         recording.passed == false                              ? "failed"
         : recording.kind == "tegrastats" && !recording.power_w ? "no rails"
                                                                : recording.version});
  }
  if (format == OutputFormat::Json)
    return json_text({{"schema", "ridgeline.recordings/1"},
                      {"recordings", list},
                      {"warnings", JsonOutput::array()}});
  return format == OutputFormat::Csv ? to_csv(table) : render(Document{table}, format, colour);
}

std::string render(const Build& built, OutputFormat format, bool colour) {
  const ExecutionPlan& plan = built.plan;
  if (format == OutputFormat::Json) return json_text(json_of_fields(built));
  if (!built.models.empty()) return render_scheduled(built, format, colour);
  if (format == OutputFormat::Csv) return render(plan, format);
  Document document = plan_document(plan, format == OutputFormat::Table);
  document.push_back(
      {.title = fmt::format("{} for {} in {}", built.reused ? "Taken from the cache" : "Built",
                            name_of(built.backend), built.folder),
       .lines = {"Files: " + join(built.files),
                 built.departures.empty() ? "The runtime placed everything as planned."
                                          : "Not as planned: " + join(built.departures, "; ")}});
  if (built.budget) document.back().lines.push_back(budget_line(*built.budget, plan.metric));
  if (built.relative_error && !built.budget)
    document.back().lines.push_back(
        fmt::format("On the calibration data, the outputs have a relative error of {:.3g}.",
                    *built.relative_error));
  if (!built.outputs.empty()) document.push_back(agreement_table(built.outputs, format));
  return render(document, format, colour);
}

std::string render(const RunResult& result, OutputFormat format, bool colour) {
  if (format == OutputFormat::Json) return json_text(json_of_fields(result));
  if (!result.models.empty()) return render_scheduled(result, format, colour);
  if (format == OutputFormat::Csv) return to_csv(run_table(result, true));
  Section heading{
      .title = fmt::format("{}: predicted {}, measured {}", result.plan.model.name,
                           format_time(result.plan.time_ms), format_time(result.measured_ms)),
      .lines = {fmt::format(
                    "That is percentile {:g} of {}. The median is {}, and the 95th percentile {}.",
                    result.percentile, plural(result.iterations, "run"),
                    format_time(result.median_ms), format_time(result.p95_ms)),
                fmt::format("The prediction's times are {}.", result.plan.time_basis),
                energy_line(result)}};
  if (result.verified)
    heading.lines.emplace_back(*result.verified ? "Verified against the whole model."
                                                : "Not verified.");
  if (result.relative_error)
    heading.lines.push_back(fmt::format("The relative error is {:.3g}, and the largest {:.3g}.",
                                        *result.relative_error, result.max_abs_error.value_or(0)));
  Section features{.columns = {{"With"}, {"Measured", true}, {"Change", true}}};
  for (const auto& [name, time_ms] : result.features)
    features.rows.push_back(
        {name, format_time(time_ms), format_change(time_ms, result.measured_ms)});
  Document document{heading, run_table(result, false), features,
                    agreement_table(result.outputs, format)};
  if (format == OutputFormat::Html) add_figures(document, figures_of(result));
  if (format != OutputFormat::Table)
    document.push_back({.title = "Warnings", .lines = result.warnings});
  return render(without_empty_sections(std::move(document)), format, colour);
}

}  // namespace ridgeline
