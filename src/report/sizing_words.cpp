#include "ridgeline/report/sizing_words.hpp"

#include <algorithm>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/report/simulation.hpp"

namespace ridgeline {
namespace {

bool compares_models(const Sizing& sizing) {
  return std::ranges::any_of(sizing.candidates,
                             [&](const Candidate& c) { return c.model != sizing.model.name; });
}

std::string separation_line(const Sizing& sizing, const Separation& separation) {
  if (!separation.gain)
    return separation.pays
               ? "Separate prefill workers pay: nothing else is within the limits."
               : "Separate prefill workers do not pay: none that were tried did better.";
  const double gain = *separation.gain;
  const bool loaded = !sizing.request.gpus;
  return fmt::format(
      "Separate prefill workers {}: the best with them {} {:.2f} times {} of the best without{}.",
      separation.pays ? "pay" : "do not pay", loaded ? "has" : "gives", loaded ? 1 / gain : gain,
      !loaded                                  ? "the tokens"
      : sizing.request.prices_per_hour.empty() ? "the GPUs"
                                               : "the cost",
      gain > 1 / 1.1 && gain < 1.1 ? ", which is within the error" : "");
}

std::string speculation_line(const Candidate& pick, const SpeculationGain& speculation) {
  const std::optional<Count>& batch = speculation.break_even_batch;
  return fmt::format(
      "Without speculation a token would take {:.2f} times as long at this batch. It {}.",
      speculation.gain,
      !batch ? "pays at every batch that a worker can run"
      : *batch == 1
          ? fmt::format("does not pay on {} even for one request", describe(pick.layout.times(1)))
          : fmt::format("stops paying at about {} on a worker", plural(*batch, "request")));
}

std::string break_even_line(const Candidate& pick, double requests_per_s) {
  const double share = requests_per_s / pick.requests_per_s;
  return fmt::format(
      "Break-even: these GPUs cost less than the provider's tokens from {} requests/s, {}",
      format_number(requests_per_s),
      share > 1 ? "which is more than they can serve"
                : fmt::format("which is {:.0f}% of what they can serve", 100 * share));
}

}  // namespace

std::string gpus_text(const Sizing& sizing, const Candidate& c) {
  const std::vector<Device>& devices = sizing.request.devices;
  if (!c.prefill || c.prefill->device == c.device)
    return fmt::format("{} x {}", c.gpus(), devices[c.device].title);
  return fmt::format("{} x {} and {} x {}", c.prefill->layout.gpus(),
                     devices[c.prefill->device].title, c.layout.gpus(), devices[c.device].title);
}

std::string deployment_name(const Sizing& sizing, const Candidate& c) {
  return fmt::format("{} {} {}{}{}", gpus_text(sizing, c), c.layout.split ? "with" : "as",
                     c.prefill ? "separate pools" : layout_cell(c),
                     c.precision.empty() ? "" : " in " + c.precision,
                     c.model == sizing.candidates.at(0).model ? "" : " for " + c.model);
}

std::string line_name(const Sizing& sizing, const Candidate& c) {
  const std::vector<Device>& devices = sizing.request.devices;
  std::vector<std::string> parts{devices[c.device].name, compares_models(sizing) ? c.model : "",
                                 c.precision};
  if (c.prefill && c.prefill->device != c.device)
    parts[0] = devices[c.prefill->device].name + " + " + parts[0];
  std::erase(parts, "");
  return join(parts);
}

std::string layout_cell(const Candidate& c) {
  if (!c.prefill)
    return replace_all(replace_all(describe(c.layout), "TP 1 x attention", "attention"),
                       "attention DP", "ADP");
  const auto cell = [](const Layout& l, const char* role) {
    const std::string ranks = l.attention_dp > 1 ? fmt::format("ADP{}", l.attention_dp) : "";
    const std::string tp = l.tp > 1 || ranks.empty() ? fmt::format("TP{}", l.tp) : "";
    const bool is_usual = l.ep == (ranks.empty() ? 1 : l.stage_gpus());
    return fmt::format("{}{} {}{}{}", l.dp, role, tp, ranks,
                       is_usual ? "" : fmt::format("EP{}", l.ep));
  };
  return (c.prefill->layout.dp ? cell(c.prefill->layout, "P") + " + " : "") + cell(c.layout, "D");
}

Section with_legend(Section table, const SizeRequest& request) {
  const auto shows = [&](const char* word) {
    return std::ranges::any_of(table.rows, [&](const auto& row) { return contains(row[2], word); });
  };
  std::vector<std::string> legend;
  if (shows("ADP")) legend.emplace_back("ADP is data-parallel attention.");
  if (shows("D ")) legend.emplace_back("2P + 1D is two prefill workers and one decode worker.");
  if (!legend.empty()) table.lines.push_back(join(legend, " "));
  if (!request.requests.pooled) return table;
  for (std::size_t i = table.columns.size(); i-- > 0;) {
    std::string& title = table.columns[i].title;
    title = replace_all(replace_all(title, "TTFT", "Latency"), "Tokens/s", "Requests/s");
    if (!title.ends_with("TPOT")) continue;
    const auto place = static_cast<std::ptrdiff_t>(i);
    table.columns.erase(table.columns.begin() + place);
    for (auto& row : table.rows) row.erase(row.begin() + place);
  }
  return table;
}

std::string rejection_reason(const Rejection& rejection) {
  return rejection.reason +
         (rejection.nearest ? "; the nearest legal layout is " + describe(*rejection.nearest) : "");
}

double headline_ms(const Candidate& c, bool first_token) {
  if (c.served) return first_token ? c.served->run.ttft_ms.p99 : c.served->run.tpot_ms.p99;
  return first_token ? c.latency.ttft_ms : c.latency.tpot_ms;
}

std::string hourly_cost(const Candidate& c) {
  return fmt::format("{:.2f}", c.cost_per_hour.value_or(0));
}

std::string monthly_cost(const Candidate& c) {
  return format_exact(Count::round(c.cost_per_month().value_or(0)));
}

const char* priced_unit(const SizeRequest& request) {
  return request.requests.pooled ? "requests" : "output tokens with their prompts";
}

std::vector<std::string> verdict_lines(const Sizing& sizing) {
  const Candidate& pick = sizing.candidates.at(0);
  std::vector<std::string> lines = extras_lines(sizing.request.extras);
  if (pick.prefill) lines.insert(lines.begin(), "Pools: " + describe(pick));
  if (!pick.prefill && pick.layout.attention_dp > 1)
    lines.insert(lines.begin(), fmt::format("Layout: {} of {}", plural(pick.layout.dp, "worker"),
                                            describe(pick.layout.times(1))));
  if (sizing.speculation) lines.push_back(speculation_line(pick, *sizing.speculation));
  if (sizing.separation) lines.push_back(separation_line(sizing, *sizing.separation));
  if (pick.break_even_requests_per_s)
    lines.push_back(break_even_line(pick, *pick.break_even_requests_per_s));
  return lines;
}

}  // namespace ridgeline
