#include "ridgeline/report/figures.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/report/plan.hpp"

namespace ridgeline {
namespace {

constexpr std::size_t most_points = 400;
constexpr std::size_t most_bars = 12;

double step_ms(const Row& row) { return row.timing.time_ms * row.count.real(); }

std::string bound_of(const Row& row) { return fmt::format("{}-bound", name_of(row.timing.bound)); }

// `rows` have the slowest first.
Section roofline_figure(const std::vector<const Row*>& rows, const DeviceVerdict& verdict) {
  Scatter chart{"FLOPs per byte", "Expected TFLOP/s", true};
  std::set<DType> types{verdict.dtype};
  std::set<std::string_view> labelled;
  double unshown = 0;
  for (const Row* row : rows) {
    const double share = step_ms(*row) / verdict.timing.time_ms;
    if (row->timing.time_ms == 0) continue;  // It runs in the kernel of another row.
    if (row->intensity() == 0 || chart.points.size() == most_points) {
      unshown += share;
      continue;
    }
    if (row->cost.matmul_flops) types.insert(peak_dtype(verdict.device, row->dtype));
    chart.points.push_back(
        {row->intensity(), row->cost.flops.real() / row->timing.time_ms / 1e9, bound_of(*row),
         fmt::format("{} x{}: {} FLOPs and {} each; {} in all, {:.1f}% of the step", row->name,
                     row->count, format_si(row->cost.flops.real()), format_bytes(row->cost.bytes()),
                     format_time(step_ms(*row)), 100 * share),
         share > 0.02 && labelled.insert(row->name).second ? row->name : "",
         3 + 14 * std::sqrt(share)});
  }
  for (const DType dtype : types)
    add_roof(chart, verdict.device, dtype, fmt::format("roof in {}", name_of(dtype)));
  Section figure{.title = "Roofline on " + verdict.device.title,
                 .lines = {"A point grows with its share of the expected time."},
                 .svg = to_svg(chart)};
  if (unshown >= 0.005) {
    figure.lines.push_back(fmt::format(
        "Rows with no FLOPs{} have no point, and take {:.0f}% of that time.",
        chart.points.size() == most_points ? fmt::format(" or past the slowest {}", most_points)
                                           : "",
        100 * unshown));
  }
  return figure;
}

Section time_figure(const std::vector<Row>& rows, double total_ms) {
  const auto times = times_by_name(rows);
  std::vector<Bar> bars;
  double rest_ms = 0;
  for (const auto& [name, unfused_floor_ms, time_ms] : times) {
    const double floor_ms = std::min(unfused_floor_ms, time_ms);
    if (bars.size() == most_bars) {
      rest_ms += time_ms;
      continue;
    }
    bars.push_back({name,
                    {{0, floor_ms, "floor", format_time(floor_ms)},
                     {floor_ms, time_ms, "launches and losses", format_time(time_ms - floor_ms)}},
                    format_time(time_ms)});
  }
  Section figure{.title = "Expected time", .svg = to_svg(bars)};
  if (rest_ms > 0) {
    figure.lines.push_back(fmt::format("All other rows take {}, which is {:.0f}% of the step.",
                                       format_time(rest_ms), 100 * rest_ms / total_ms));
  }
  return figure;
}

Section limited_figure(const char* title, const Scatter& chart) {
  Section figure{.title = title, .svg = to_svg(chart)};
  if (chart.x_limit > 0 || chart.y_limit > 0)
    figure.lines.emplace_back("A dashed line is a limit.");
  return figure;
}

Section memory_figure(const Storage& storage) {
  std::vector<Bar> bars;
  for (const auto& [name, bytes] : storage_parts(storage)) {
    bars.push_back(
        {name, {{0, bytes.real(), "", format_exact(bytes) + " bytes"}}, format_bytes(bytes)});
  }
  return {.title = "Memory", .svg = to_svg(bars)};
}

Section plan_frontier_figure(const ExecutionPlan& plan) {
  Scatter chart{.x_title = "Time (ms)",
                .y_title = "Energy (mJ)",
                .x_limit = plan.limits.latency_ms.value_or(0),
                .y_limit = plan.limits.energy_mj.value_or(0)};
  const auto add = [&](const auto& at, const char* series, const std::string& label,
                       double radius) {
    chart.points.push_back({at.time_ms, at.energy_mj, series,
                            format_time(at.time_ms) + ", " + format_energy(at.energy_mj), label,
                            radius});
  };
  if (plan.feasible) add(plan, "this plan", "this plan", 8);
  for (const Baseline& baseline : plan.baselines) {
    if (baseline.reason.empty()) add(baseline, "one device", baseline.device + " alone", 5.5);
  }
  for (std::size_t i = 0; i < plan.frontier.size(); i += 1 + plan.frontier.size() / most_points) {
    add(plan.frontier[i], "frontier", "", 4);
    chart.points.back().command = plan.command + " " + limits_of(plan.frontier[i]);
  }
  return limited_figure("Time against energy", chart);
}

Section timeline_figure(const ExecutionPlan& plan) {
  std::vector<Bar> lanes;
  double now = 0;
  const auto add = [&](const std::string& lane, double time_ms, const std::string& detail) {
    auto own = std::ranges::find(lanes, lane, &Bar::name);
    if (own == lanes.end()) own = lanes.insert(own, {lane, {}});
    own->segments.push_back({now, now + time_ms, lane, detail + ", " + format_time(time_ms)});
    now += time_ms;
  };
  for (const Fragment& fragment : plan.fragments) {
    if (fragment.handover_ms > 0)
      add("hand-over", fragment.handover_ms, format_bytes(fragment.handover_bytes));
    if (fragment.input_ms > 0) add("inputs", fragment.input_ms, format_bytes(fragment.input_bytes));
    add(fragment.device, fragment.time_ms, fragment.id + ": " + plural(fragment.layers, "layer"));
    if (fragment.output_ms > 0)
      add("outputs", fragment.output_ms, format_bytes(fragment.output_bytes));
  }
  for (Bar& lane : lanes) {
    double busy_ms = 0;
    for (const Bar::Segment& segment : lane.segments) busy_ms += segment.to - segment.from;
    lane.note = format_time(busy_ms);
  }
  return {.title = "Timeline", .svg = to_svg(lanes)};
}

}  // namespace

void add_roof(Scatter& chart, const Device& device, DType dtype, std::string series) {
  const double peak = device.peak_tflops.at(dtype);
  const double ridge = ridge_point(device, dtype);
  double least = std::min(1.0, ridge);
  double most = 10 * ridge;
  for (const Scatter::Point& point : chart.points) {
    least = std::min(least, point.x);
    most = std::max(most, point.x);
  }
  Scatter::Line roof{{{least, peak * least / ridge}, {ridge, peak}, {most, peak}},
                     std::move(series)};
  if (std::ranges::count(chart.lines, roof.points, &Scatter::Line::points) == 0)
    chart.lines.push_back(std::move(roof));
}

std::vector<std::pair<const char*, Count>> storage_parts(const Storage& storage) {
  std::vector<std::pair<const char*, Count>> parts{
      {"Active weights", storage.active_weight_bytes},
      {"Additional experts", storage.additional_expert_bytes - storage.unused_weight_bytes},
      {"Unused weights", storage.unused_weight_bytes},
      {"Embedding table", storage.embedding_bytes},
      {"KV cache", storage.kv_cache_bytes},
      {"Recurrent state", storage.state_bytes},
      {"Peak activations", storage.activation_bytes}};
  std::erase_if(parts, [](const auto& part) { return !part.second; });
  return parts;
}

Document figures_of(const Analysis& analysis) {
  Document figures;
  if (analysis.verdict) {
    std::vector<const Row*> rows;
    for (const Row& row : analysis.rows) rows.push_back(&row);
    std::ranges::stable_sort(rows, std::greater(), [](const Row* row) { return step_ms(*row); });
    figures = {roofline_figure(rows, *analysis.verdict),
               time_figure(analysis.rows, analysis.verdict->timing.time_ms)};
  }
  figures.push_back(memory_figure(analysis.storage));
  return figures;
}

Document figures_of(const ExecutionPlan& plan) {
  return {plan_frontier_figure(plan), timeline_figure(plan)};
}

Document figures_of(const RunResult& result) {
  std::vector<Bar> bars;
  const auto add = [&](const std::string& name, const char* series, double time_ms) {
    bars.push_back({name, {{0, time_ms, series, format_time(time_ms)}}, format_time(time_ms)});
  };
  for (const RunResult::Timed& timed : result.fragments) {
    const auto fragment = std::ranges::find(result.plan.fragments, timed.name, &Fragment::id);
    if (fragment == result.plan.fragments.end()) continue;
    add(fragment->id + " on " + fragment->device, "predicted", fragment->total_ms());
    add("", "measured", timed.measured_ms);
  }
  add("Total", "predicted", result.plan.time_ms);
  add("", "measured", result.measured_ms);
  return {{.title = "Predicted beside measured", .svg = to_svg(bars)}};
}

void add_figures(Document& document, Document figures) {
  std::erase_if(figures, [](const Section& figure) { return figure.svg.empty(); });
  document.insert(document.begin() + 1, figures.begin(), figures.end());
}

}  // namespace ridgeline
