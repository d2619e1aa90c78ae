#include "ridgeline/report/repair.hpp"

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/json_fields.hpp"
#include "ridgeline/core/units.hpp"

namespace ridgeline {
namespace {

void dla_reach_fields(JsonFields& f, const DlaReach& reach) {
  f.named("DlaReach", "How much of a model the deep learning accelerator (DLA) can run.");
  f("layers", reach.layers, "How many the model has.");
  f("dla_layers", reach.dla_layers, "How many of those it can run.");
  f("dla_fragments", reach.dla_fragments, "Runs of layers that it can take.");
  f("fragments", reach.fragments, "Those, and the runs between them.");
}

std::string repair_figure(std::optional<double> value) {
  return value ? fmt::format("{:.3g}", *value) : "-";
}

Section repair_steps(const Repair& repair) {
  Section table{.columns = {{"Step"},
                            {"Nodes", true},
                            {"Layers", true},
                            {"On the DLA", true},
                            {"DLA fragments", true},
                            {"In all", true},
                            {"Error", true}}};
  const auto add = [&](const std::string& name, const std::string& nodes, const DlaReach& reach,
                       std::optional<double> error) {
    table.rows.push_back({name, nodes, fmt::format("{}", reach.layers),
                          fmt::format("{}", reach.dla_layers),
                          fmt::format("{}", reach.dla_fragments),
                          fmt::format("{}", reach.fragments), repair_figure(error)});
  };
  add("As given", "-", repair.before, std::nullopt);
  for (const RepairStep& step : repair.steps)
    add(step.description, fmt::format("{}", step.nodes), step.reach, step.relative_error);
  return table;
}

Section repair_obstacles(const Repair& repair) {
  Section table{.columns = {{"Not on the DLA"}, {"Layers", true}, {"Such as"}}};
  for (const auto& [reason, layers, example] : repair.obstacles)
    table.rows.push_back({reason, fmt::format("{}", layers), example});
  return table;
}

Section repair_outputs(const Repair& repair) {
  Section table{
      .columns = {
          {"Output"}, {"Relative error", true}, {"Limit", true}, {"Cosine similarity", true}}};
  for (const OutputError& output : repair.outputs) {
    const auto cosine = output.cosine_similarity;
    table.rows.push_back({output.name, repair_figure(output.relative_error),
                          repair_figure(output.max_error),
                          cosine ? fmt::format("{:.5f}", *cosine) : "-"});
  }
  return table;
}

Section repair_files(const Repair& repair) {
  if (!repair.failure.empty())
    return {.lines = {"Nothing was written: the outputs moved too far."}};
  if (repair.output.empty()) {
    return {.lines = {repair.obstacles.empty()
                          ? "Nothing was written: the DLA can run the model as it is."
                          : "Nothing was written: no rewrite gains anything."}};
  }
  Section section{.lines = {"Wrote " + repair.output}};
  if (!repair.scales.empty())
    section.lines.push_back(
        fmt::format("Wrote {}, for 'build --calibration-cache'", repair.scales));
  return section;
}

}  // namespace

void fields(JsonFields& f, const Repair& repair) {
  f.named("Repair", "What each rewrite gained, and how far the outputs moved.");
  f("schema", "ridgeline.repair/1");
  f("model", repair.model);
  f("platform", repair.platform);
  f("device", repair.device, "The platform's first deep learning accelerator (DLA).");
  f.or_null(
      "output", repair.output,
      "The path of the new file; None if no rewrite gains anything, or there is a `failure`.");
  f.or_null("scales", repair.scales, "A calibration cache for TensorRT, from the Q/DQ nodes.");
  f.object("before", repair.before, dla_reach_fields);
  f.object("after", repair.after, dla_reach_fields);
  f.list("steps", repair.steps, [](JsonFields& inner, const RepairStep& step) {
    inner.named("RepairStep", "One rewrite that was kept.");
    inner("name", step.name);
    inner("description", step.description);
    inner("nodes", step.nodes, "Those that it replaced.");
    inner.object("after", step.reach, dla_reach_fields, "With this step and those before it.");
    inner("relative_error", step.relative_error, "Against the model before this step.");
  });
  f.list("obstacles", repair.obstacles, [](JsonFields& inner, const RepairObstacle& obstacle) {
    inner.named("RepairObstacle", "Layers that the DLA still cannot run, for one reason.");
    inner("reason", obstacle.reason);
    inner("layers", obstacle.layers, "How many.");
    inner("example", obstacle.example, "The name of one.");
  });
  f.list("outputs", repair.outputs, [](JsonFields& inner, const OutputError& output) {
    inner.named("RepairedOutput", "An output of the new file, against the original's.");
    inner("name", output.name);
    inner("relative_error", output.relative_error,
          "The L2 norm of the difference over the original's; None if it is empty, or has another "
          "shape.");
    inner("max_error", output.max_error, "The limit on `relative_error`.");
    inner("cosine_similarity", output.cosine_similarity,
          "The mean over rows; None if they could not be compared.");
  });
  f.or_null("failure", repair.failure,
            "Why the outputs failed their check, so that nothing was written; otherwise None.");
  f("warnings", repair.warnings);
}

std::string render(const Repair& repair, OutputFormat format, bool colour) {
  if (format == OutputFormat::Json) return json_text(json_of_fields(repair));
  Section steps = repair_steps(repair);
  if (format == OutputFormat::Csv) return to_csv(steps);
  steps.title =
      fmt::format("{} on {}: {} can run {} of {}, in {}", repair.model, repair.platform,
                  repair.device, repair.after.dla_layers, plural(repair.after.layers, "layer"),
                  plural(repair.after.dla_fragments, "fragment"));
  return render(without_empty_sections({steps, repair_obstacles(repair), repair_outputs(repair),
                                        repair_files(repair)}),
                format, colour);
}

}  // namespace ridgeline
