#include "ridgeline/report/traffic_sizing.hpp"

#include <algorithm>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/report/simulation.hpp"
#include "ridgeline/report/sizing_page.hpp"
#include "ridgeline/report/sizing_words.hpp"

namespace ridgeline {
namespace {

const Served& served_by(const Candidate& candidate) {
  if (!candidate.served) throw Error("a candidate for traffic was not simulated", "size it again");
  return *candidate.served;
}

std::string tail_line(const char* name, const Percentiles& ms, std::pair<double, double> range,
                      const Simulation& run) {
  const std::string doubt = run.p99_is_firm
                                ? fmt::format("{} to {} over samples", format_time(range.first),
                                              format_time(range.second))
                                : "not firm: too few requests";
  return fmt::format("{}: mean {}, median {}, p99 {} ({})", name, format_time(ms.mean),
                     format_time(ms.p50), format_time(ms.p99), doubt);
}

std::string headroom_line(const SizeRequest& request, const Served& served, double headroom) {
  const std::optional<Count> clients = request.traffic.concurrency;
  return fmt::format("Headroom: it holds up to {}, {:.2f} times this load; past that {}",
                     clients ? plural(Count::round(headroom * clients->real()), "client")
                             : format_number(headroom * served.requests_per_s) + " requests/s",
                     headroom,
                     served.breaks_first == "capacity" ? "its queue grows without end"
                                                       : served.breaks_first + " breaks");
}

// It may be the pick itself, under other limits on its scheduler.
std::string dearer_line(const Sizing& sizing, const Candidate& dearer) {
  const Candidate& pick = sizing.candidates[0];
  if (std::tie(dearer.device, dearer.layout, dearer.prefill) ==
      std::tie(pick.device, pick.layout, pick.prefill)) {
    return fmt::format(
        "The same GPUs would hold there with --max-sequences {} and --max-batch-tokens {}, but "
        "requests may then wait longer for their first token.",
        served_by(dearer).max_sequences, served_by(dearer).max_batch_tokens);
  }
  return fmt::format("{} would hold at the slow end{}.", deployment_name(sizing, dearer),
                     dearer.cost_per_hour
                         ? fmt::format(", for {} an hour", format_number(*dearer.cost_per_hour))
                         : "");
}

}  // namespace

Section traffic_pick(const Sizing& sizing) {
  const Candidate& pick = sizing.candidates[0];
  const Served& served = served_by(pick);
  const Simulation& run = served.run;
  Section section{
      .title = fmt::format("Serve {} on {}", pick.model, deployment_name(sizing, pick)),
      .lines = {fmt::format(
                    "Load: {} requests/s{} with {}, simulated for {}{}",
                    format_number(served.requests_per_s),
                    sizing.request.requests.pooled
                        ? ""
                        : fmt::format(" and {} output tokens/s",
                                      format_number(served.requests_per_s * served.output_tokens)),
                    sizing.request.engine_on(pick.device).name, plural(run.completed, "request"),
                    served.simulated_replicas < pick.layout.dp
                        ? fmt::format(" on {} of the replicas", served.simulated_replicas)
                        : ""),
                tail_line(sizing.request.requests.pooled ? "Each request" : "First token (TTFT)",
                          run.ttft_ms, run.ttft_p99_range_ms, run)}};
  auto& lines = section.lines;
  if (served.output_tokens > 1)
    lines.push_back(tail_line("Each later token (TPOT)", run.tpot_ms, run.tpot_p99_range_ms, run));
  if (served.headroom) lines.push_back(headroom_line(sizing.request, served, *served.headroom));
  if (pick.cost_per_hour)
    lines.push_back(fmt::format(
        "Cost: {} an hour, {} a month, and at this load {} per million {}",
        format_number(*pick.cost_per_hour), format_number(pick.cost_per_month().value_or(0)),
        format_number(pick.cost_per_million_tokens.value_or(0)), priced_unit(sizing.request)));
  lines.push_back(fmt::format(
      "Each {}: {} at a time on average and {} at most; {} of weights per GPU; at "
      "most {:.0f}% "
      "of the cache in use",
      pick.prefill ? "decode worker" : "replica", plural(pick.batch, "request"), run.most_running,
      format_bytes(pick.memory.weight_bytes), 100 * run.peak_cache_use));
  if (!run.ttft_tail.sentence.empty()) lines.push_back(run.ttft_tail.sentence);
  for (std::string& line : verdict_lines(sizing)) lines.push_back(std::move(line));
  lines.insert(lines.end(), sizing.notes.begin(), sizing.notes.end());
  return section;
}

Section traffic_candidates(const Sizing& sizing, bool brief) {
  if (sizing.candidates.size() < 2) return {};
  const std::size_t most = brief ? 4 : 40;
  const bool priced = !sizing.request.prices_per_hour.empty();
  Section table{.title = "The pick and the runners-up",
                .columns = {{"Device"},
                            {"GPUs", true},
                            {"Layout"},
                            {"Step tokens", true},
                            {"p99 TTFT", true},
                            {"p99 TPOT", true},
                            {"Headroom", true}}};
  if (priced && brief) table.columns.push_back({"An hour", true});
  if (priced) table.columns.push_back({"Per million", true});
  std::vector<std::string> shown;
  std::vector<const Candidate*> rows;
  for (const Candidate& c : sizing.candidates) {
    const std::string name = line_name(sizing, c);
    if (shown.size() >= most && std::ranges::count(shown, name) > 0) continue;
    shown.push_back(name);
    rows.push_back(&c);
    const Served& served = served_by(c);
    const std::string mark = served.run.p99_is_firm ? "" : "~";
    std::vector<std::string>& row = table.rows.emplace_back(std::vector{
        name, format_exact(c.gpus()), layout_cell(c), format_exact(served.max_batch_tokens),
        mark + format_time(served.run.ttft_ms.p99), mark + format_time(served.run.tpot_ms.p99),
        served.headroom ? fmt::format("{:.2f}x", *served.headroom) : "-"});
    if (priced && brief) row.push_back(format_number(c.cost_per_hour.value_or(0)));
    if (priced) row.push_back(format_number(c.cost_per_million_tokens.value_or(0)));
  }
  table = with_legend(std::move(table), sizing.request);
  return brief ? table : explained(table, sizing, rows, priced ? "An hour" : "GPUs");
}

Section confidence_section(const Sizing& sizing, const Confidence& confidence) {
  Section section{.title = "How sure this is",
                  .lines = {fmt::format("In 8 of 10 measurements a step takes {:.2f} to {:.2f} "
                                        "times what is predicted. At the slow "
                                        "end the pick {}.",
                                        confidence.step_error.low, confidence.step_error.high,
                                        confidence.pick_holds ? "still holds" : "breaks a limit")}};
  if (sizing.candidates.size() > 1)
    section.lines.push_back(fmt::format("The runner-up, {}, is {}within that error.",
                                        deployment_name(sizing, sizing.candidates[1]),
                                        confidence.runner_up_is_within_error ? "" : "not "));
  if (confidence.dearer) section.lines.push_back(dearer_line(sizing, *confidence.dearer));
  if (confidence.cheaper)
    section.lines.push_back(fmt::format("{} costs less, and would do at the fast end.",
                                        deployment_name(sizing, *confidence.cheaper)));
  return section;
}

Section benchmark_section(const Sizing& sizing, const Confidence& confidence) {
  if (confidence.benchmark.empty() && sizing.candidates[0].prefill &&
      extras_lines(sizing.request.extras).empty())
    return {.title = "To settle it",
            .lines = {"Size with --pools together, and run and fit the benchmark that it prints. "
                      "What is fitted then applies to separate pools too."}};
  if (confidence.benchmark.empty()) return {};
  Section section{.title = "To settle it, measure one replica of the pick", .verbatim = true};
  if (confidence.pick_holds && confidence.cheaper) {
    section.title = "To settle it, measure one replica of the cheaper one";
    section.lines = confidence.cheaper->launch;
    std::erase_if(section.lines, [](const std::string& l) { return l.starts_with("# Start "); });
  }
  section.lines.insert(section.lines.end(), confidence.benchmark.begin(),
                       confidence.benchmark.end());
  return section;
}

}  // namespace ridgeline
