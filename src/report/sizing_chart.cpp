#include "ridgeline/report/sizing_chart.hpp"

#include <algorithm>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/report/chart.hpp"
#include "ridgeline/report/sizing_words.hpp"
#include "ridgeline/serving/search.hpp"

namespace ridgeline {
namespace {

// A frontier's points have no details, and a price of 1 gives GPU-hours.
double charted_cost(const SizeRequest& request, const Candidate& c) {
  if (c.served) return outlay_of(c);
  return c.full_load_cost_per_million_tokens.value_or(
      cost_of_a_million(request.price_on(c.device) * c.gpus().real(), c.tokens_per_s));
}

std::string point_command(const Sizing& sizing, const Candidate& c) {
  if (c.device >= sizing.commands.size() || c.served || c.prefill || c.layout.split) return "";
  const Layout& layout = c.layout;
  const auto pinned = [](const char* flag, Count degree) {
    return degree > 1 ? fmt::format(" {} {}", flag, degree) : "";
  };
  return fmt::format("{} --pools together --count {} --tp {} --pp {} --ep {}{} --batch-size {}",
                     sizing.commands[c.device], c.gpus(), layout.tp, layout.pp, layout.ep,
                     pinned("--attention-dp", layout.attention_dp), c.batch);
}

// The limit that breaks first, or else the time for each token, if there is one.
bool charts_first_token(const SizeRequest& request, const Candidate* lead) {
  if (request.requests.pooled) return true;
  return lead != nullptr && (headline_ms(*lead, false) == 0 ||
                             (lead->served && contains(lead->served->breaks_first, "ttft")));
}

// For each device, those that no other beats in both cost and the time that is charted.
std::vector<const Candidate*> charted_frontier(const Sizing& sizing, bool first_token) {
  std::vector<const Candidate*> all;
  for (const Candidate& c : sizing.frontier) all.push_back(&c);
  std::ranges::stable_sort(all, {}, [&](const Candidate* c) {
    return std::pair(c->device, headline_ms(*c, first_token));
  });
  std::vector<const Candidate*> kept;
  for (const Candidate* c : all) {
    if (kept.empty() || kept.back()->device != c->device ||
        charted_cost(sizing.request, *c) < charted_cost(sizing.request, *kept.back()))
      kept.push_back(c);
  }
  return kept;
}

}  // namespace

Section cost_figure(const Sizing& sizing) {
  const SizeRequest& request = sizing.request;
  const bool priced = !request.prices_per_hour.empty();
  const bool simulated = request.is_simulated();
  const Candidate* lead = sizing.feasible  ? sizing.candidates.data()
                          : sizing.closest ? &*sizing.closest
                                           : nullptr;
  const bool first_token = charts_first_token(request, lead);
  const TailLimits& tails = request.tails;
  const auto limit = simulated ? (first_token ? tails.max_p99_ttft_ms : tails.max_p99_tpot_ms)
                               : (first_token ? request.max_ttft_ms : request.max_tpot_ms);
  const char* unit = request.requests.pooled ? "requests" : "output tokens";
  Scatter chart{
      .x_title = fmt::format("{}, {} (ms)",
                             first_token ? "Time to the first token" : "Time per output token",
                             simulated ? "p99" : "mean"),
      .y_title = simulated ? (priced ? "Cost of an hour" : "GPUs")
                           : fmt::format("{} a million {}, at full load",
                                         priced ? "Cost of" : "GPU-hours for", unit),
      .x_limit = limit.value_or(0)};
  const auto add = [&](const Candidate& c, const std::string& series, bool labelled,
                       double radius) {
    const std::string name =
        c.served ? gpus_text(sizing, c) + (c.precision.empty() ? "" : ", " + c.precision)
                 : fmt::format("{}, batch {}", layout_cell(c), c.batch);
    chart.points.push_back(
        {headline_ms(c, first_token), charted_cost(request, c), series,
         fmt::format("{}{}: TTFT {}, TPOT {}", name, c.served ? " as " + layout_cell(c) : "",
                     format_time(headline_ms(c, true)), format_time(headline_ms(c, false))),
         labelled && std::ranges::count(chart.points, name, &Scatter::Point::label) == 0 ? name
                                                                                         : "",
         radius, !c.meets_limits, point_command(sizing, c)});
  };
  if (lead != nullptr) {
    add(*lead, sizing.feasible ? "the pick" : "the closest", true, 8);
    const Range& range = first_token ? lead->ttft_range : lead->tpot_range;
    if (!simulated && range.high > 0) chart.points[0].x_range = {range.low, range.high};
  }
  for (const Candidate& c : sizing.candidates) {
    if (&c != lead && c.fits && c.tokens_per_s > 0)
      add(c, request.devices[c.device].title, simulated || chart.points.size() < 8, 5.5);
  }
  for (const Candidate* point :
       simulated ? std::vector<const Candidate*>() : charted_frontier(sizing, first_token)) {
    const Candidate& c = *point;
    const std::string& title = request.devices[c.device].title;
    add(c, title, false, 4);
    if (chart.lines.empty() || chart.lines.back().series != title)
      chart.lines.push_back({{}, title});
    chart.lines.back().points.emplace_back(chart.points.back().x, chart.points.back().y);
  }
  // Small batches cost so much more that, on even axes, they would flatten all else.
  chart.logarithmic_y = !simulated;
  chart.y_from_zero = simulated;
  std::vector<std::string> notes{"Lower and further left is better."};
  if (chart.x_limit > 0) notes.emplace_back("The dashed line is the limit.");
  if (!chart.points.empty() && chart.points[0].x_range)
    notes.emplace_back("The bar is the pick's range.");
  if (std::ranges::any_of(chart.points, &Scatter::Point::hollow)) {
    const auto& ttft_ms = request.max_ttft_ms;
    notes.push_back(fmt::format(
        "A hollow point is past a limit{}.",
        ttft_ms ? ", such as that of " + format_time(*ttft_ms) + " on the first token" : ""));
  }
  std::string svg = to_svg(chart);
  if (svg.empty()) return {};
  return {.title = "Cost against latency", .lines = {join(notes, " ")}, .svg = std::move(svg)};
}

}  // namespace ridgeline
