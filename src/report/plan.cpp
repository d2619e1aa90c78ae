#include "ridgeline/report/plan.hpp"

#include <algorithm>
#include <cmath>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/hardware/platform.hpp"
#include "ridgeline/report/figures.hpp"

namespace ridgeline {
namespace {

std::string precision_text(std::optional<DType> precision) {
  return precision ? std::string(name_of(*precision)) : "";
}

std::string precisions_text(const Fragment& fragment) {
  std::vector<std::string_view> names;
  for (const DType dtype : fragment.node_precisions) {
    if (std::ranges::count(names, name_of(dtype)) == 0) names.push_back(name_of(dtype));
  }
  std::ranges::sort(names);
  return names.empty() ? precision_text(fragment.precision) : join(names, "+");
}

std::string_view standing_of(const ExecutionPlan& plan) {
  if (plan.optimal) return "proven optimal";
  if (plan.uncosted_nodes) return "not proven optimal, since some nodes have no cost";
  if (plan.timed_out) return "the best before the time-out";
  return plan.within_noise ? "the simplest plan within the noise of the best"
                           : "not proven optimal";
}

Section plan_heading(const ExecutionPlan& plan) {
  const Limits& limits = plan.limits;
  std::vector<std::string> bounds;
  if (limits.energy_mj) bounds.push_back(format_energy(*limits.energy_mj));
  if (limits.latency_ms) bounds.push_back(format_time(*limits.latency_ms));
  if (limits.transitions) bounds.push_back(plural(*limits.transitions, "transition"));
  if (limits.error) bounds.push_back(fmt::format("an error of {:.3g}", *limits.error));
  std::string subject = plan.model.name.empty() ? "Plan" : plan.model.name;
  if (!plan.platform.empty()) {
    const Json platform = Json::parse(plan.platform, "platform");
    subject += " on " + platform["title"].text_or(platform["name"].text_or("the platform"));
  }
  Section section{.title = subject + ": no feasible plan", .lines = {"Reason: " + plan.reason}};
  if (plan.feasible) {
    section.title = fmt::format("{}: {}{}, {}, {}", subject, plan.uncosted_nodes ? "at least " : "",
                                format_time(plan.time_ms), format_energy(plan.energy_mj),
                                plural(plan.transitions, "transition"));
    section.lines = {
        fmt::format("Goal: least {}{}; {}", limits.objective == Objective::Time ? "time" : "energy",
                    bounds.empty() ? "" : " within " + join(bounds, " and "), standing_of(plan))};
  }
  section.lines.push_back(fmt::format("Costs: times {}; transitions {}; energy {}", plan.time_basis,
                                      plan.transition_basis, plan.energy_basis));
  std::vector<std::string> lowered;
  for (const Lowering& lowering : plan.lowered) {
    lowered.push_back(fmt::format("{} on {} from {} to {}", plural(lowering.layers, "layer"),
                                  lowering.device, name_of(lowering.from), name_of(lowering.to)));
  }
  if (!lowered.empty()) section.lines.push_back("Lowered precision: " + join(lowered, "; "));
  if (plan.predicted_error) {
    section.lines.push_back(fmt::format(
        "Error: up to {:.3g} predicted{}; a build measures it on data", *plan.predicted_error,
        plan.metric.empty() ? "" : " by the metric " + plan.metric));
  }
  std::vector<std::string> features;
  if (plan.overlap_io) features.emplace_back("overlap_io");
  if (plan.micro_batching) features.emplace_back("micro_batching");
  if (!features.empty()) section.lines.push_back("Features: " + join(features));
  return section;
}

Section fragments_section(const ExecutionPlan& plan) {
  Section table{.columns = {{"Fragment"},
                            {"Device"},
                            {"Type"},
                            {"Layers", true},
                            {"From"},
                            {"To"},
                            {"Time", true},
                            {"Energy", true}},
                .ends_with_total = true};
  const auto add_move = [&](const char* what, Count bytes, double time_ms, double energy_mj) {
    table.rows.push_back({"", what, "", "", format_bytes(bytes), "", format_time(time_ms),
                          format_energy(energy_mj)});
  };
  for (const Fragment& fragment : plan.fragments) {
    if (&fragment != plan.fragments.data())
      add_move("hand-over", fragment.handover_bytes, fragment.handover_ms, fragment.handover_mj);
    if (fragment.input_ms > 0)
      add_move("inputs", fragment.input_bytes, fragment.input_ms, fragment.input_mj);
    const auto first = static_cast<std::size_t>(fragment.first_layer.value());
    const auto last = first + static_cast<std::size_t>(fragment.layers.value()) - 1;
    const auto name = [&](std::size_t i) {
      return i < plan.layers.size() ? plan.layers[i].name : "";
    };
    table.rows.push_back(
        {fragment.id, fragment.device + (fragment.node == "local" ? "" : "@" + fragment.node),
         precisions_text(fragment), fmt::format("{}-{}", first, last), name(first), name(last),
         format_time(fragment.time_ms), format_energy(fragment.energy_mj)});
    if (fragment.output_ms > 0)
      add_move("outputs", fragment.output_bytes, fragment.output_ms, fragment.output_mj);
  }
  if (plan.feasible)
    table.rows.push_back(
        {"Total", "", "", "", "", "", format_time(plan.time_ms), format_energy(plan.energy_mj)});
  return table;
}

Section transfers_section(const ExecutionPlan& plan) {
  Section table{.columns = {{"Transfer"}, {"From"}, {"To"}, {"Size", true}}};
  const auto end = [&](const std::string& id, const std::string& home) {
    if (id == host_name) return home;
    return fmt::format("{} ({})", id, plan.fragment(id).device);
  };
  for (const Transfer& transfer : plan.transfers) {
    table.rows.push_back({transfer.tensor, end(transfer.from_fragment, plan.inputs_on),
                          end(transfer.to_fragment, plan.outputs_on),
                          format_bytes(transfer.bytes)});
  }
  return table;
}

Section baselines_section(const ExecutionPlan& plan) {
  Section table{.columns = {{"Alone on"},
                            {"Time", true},
                            {"Energy", true},
                            {plan.feasible ? "The plan against it" : ""}}};
  for (const Baseline& baseline : plan.baselines) {
    if (!baseline.reason.empty()) {
      table.rows.push_back({baseline.device, "-", "-", baseline.reason});
      continue;
    }
    table.rows.push_back(
        {baseline.device, format_time(baseline.time_ms), format_energy(baseline.energy_mj),
         plan.feasible
             ? fmt::format("{} time, {} energy", format_change(plan.time_ms, baseline.time_ms),
                           format_change(plan.energy_mj, baseline.energy_mj))
             : ""});
  }
  return table;
}

Section unsupported_section(const ExecutionPlan& plan) {
  Section table{.columns = {{"Not on"}, {"Layers", true}, {"Because"}, {"Such as"}}};
  for (const Refusal& refusal : plan.unsupported)
    table.rows.push_back(
        {refusal.device, format_exact(refusal.layers), refusal.reason, refusal.example});
  return table;
}

Section frontier_section(const ExecutionPlan& plan, std::size_t most) {
  const std::size_t count = plan.frontier.size();
  const std::size_t shown = std::min(count, most);
  Section table{.title = shown < count ? fmt::format("Frontier: {} of its {} plans", shown, count)
                                       : "Frontier",
                .columns = {{"Time", true, Column::Order::Rising},
                            {"Energy", true},
                            {"Transitions", true},
                            {"Options"}}};
  if (count > 0) table.lines = {"To make one, add its options to: " + plan.command};
  for (std::size_t i = 0; i < shown; ++i) {
    const FrontierPoint& point = plan.frontier[i == 0 ? 0 : i * (count - 1) / (shown - 1)];
    table.rows.push_back({format_time(point.time_ms), format_energy(point.energy_mj),
                          format_exact(point.transitions), limits_of(point)});
  }
  return table;
}

Section exact_plan(const ExecutionPlan& plan) {
  if (!plan.frontier.empty()) {
    Section table{.columns = {{"time_ms", true}, {"energy_mj", true}, {"transitions", true}}};
    for (const FrontierPoint& point : plan.frontier) {
      table.rows.push_back({fmt::format("{}", point.time_ms), fmt::format("{}", point.energy_mj),
                            fmt::format("{}", point.transitions)});
    }
    return table;
  }
  Section table{.columns = {{"layer", true},
                            {"name"},
                            {"device"},
                            {"precision"},
                            {"time_ms", true},
                            {"energy_mj", true}}};
  for (const PlannedLayer& layer : plan.layers) {
    table.rows.push_back({std::to_string(table.rows.size()), layer.name, layer.device,
                          precision_text(layer.precision), fmt::format("{}", layer.time_ms),
                          fmt::format("{}", layer.energy_mj)});
  }
  return table;
}

}  // namespace

// Both are set, so that no other plan is within them, even where a simpler one is preferred.
std::string limits_of(const FrontierPoint& point) {
  const auto rounded_up = [](double value) {
    if (value <= 0) return 1e-9;  // A limit is above 0.
    const double unit = std::pow(10, std::floor(std::log10(value)) - 6);
    return unit * std::ceil(value / unit - 1e-5);
  };
  return fmt::format("--max-latency-ms {:.7g} --energy-target {:.7g}", rounded_up(point.time_ms),
                     rounded_up(point.energy_mj));
}

Document plan_document(const ExecutionPlan& plan, bool brief) {
  Document document{plan_heading(plan),
                    fragments_section(plan),
                    first_rows(transfers_section(plan), brief ? 8 : SIZE_MAX),
                    baselines_section(plan),
                    first_rows(unsupported_section(plan), brief ? 6 : SIZE_MAX),
                    frontier_section(plan, brief ? 16 : 200)};
  if (!brief) document.push_back({.title = "Warnings", .lines = plan.warnings});
  return without_empty_sections(std::move(document));
}

std::string render(const ExecutionPlan& plan, OutputFormat format, bool colour) {
  if (format == OutputFormat::Json) return to_json(plan);
  if (format == OutputFormat::Csv) return to_csv(exact_plan(plan));
  Document document = plan_document(plan, format == OutputFormat::Table);
  if (format == OutputFormat::Html) add_figures(document, figures_of(plan));
  return render(document, format, colour);
}

}  // namespace ridgeline
