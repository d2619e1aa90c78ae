#include "ridgeline/report/sizing.hpp"

#include <algorithm>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/report/choices.hpp"
#include "ridgeline/report/sizing_chart.hpp"
#include "ridgeline/report/sizing_page.hpp"
#include "ridgeline/report/sizing_words.hpp"
#include "ridgeline/report/traffic_sizing.hpp"

namespace ridgeline {
namespace {

std::string with_range(double value, const Range& range) {
  return fmt::format("{} ({} to {})", format_time(value), format_time(range.low),
                     format_time(range.high));
}

std::string cost_line(const SizeRequest& request, const Candidate& best) {
  const std::string per_hour = format_number(best.cost_per_hour.value_or(0));
  const std::string paid = format_number(best.cost_per_million_tokens.value_or(0));
  if (!request.requests_per_s)
    return fmt::format("Cost: {} an hour; at full load, {} per million {}", per_hour, paid,
                       priced_unit(request));
  return fmt::format("Cost: {} an hour; at {:g} requests/s, {} per million {} ({} at full load)",
                     per_hour, *request.requests_per_s, paid, priced_unit(request),
                     format_number(best.full_load_cost_per_million_tokens.value_or(0)));
}

std::vector<std::string> pooled_lines(const SizeRequest& request, const Candidate& best) {
  return {
      fmt::format("Throughput: {} requests/s in total, {} per GPU, with {} under full load",
                  format_number(best.requests_per_s), format_number(best.tokens_per_s_per_gpu()),
                  request.engine_on(best.device).name),
      "Each request: " + with_range(best.latency.ttft_ms, best.ttft_range)};
}

std::vector<std::string> generating_lines(const SizeRequest& request, const Candidate& best) {
  const bool loaded = request.requests.load == Load::ClosedLoop;
  return {
      fmt::format("Throughput: {} requests/s and {} output tokens/s in total, {} per GPU, with {} "
                  "under full {} load",
                  format_number(best.requests_per_s), format_number(best.tokens_per_s),
                  format_number(best.tokens_per_s_per_gpu()), request.engine_on(best.device).name,
                  loaded ? "closed-loop" : "static"),
      fmt::format("First token (mean TTFT): {}{}",
                  with_range(best.latency.ttft_ms, best.ttft_range),
                  loaded ? "; under load this is the least certain figure" : ""),
      fmt::format("Each later token (mean TPOT): {}; the floor is {}",
                  with_range(best.latency.tpot_ms, best.tpot_range),
                  format_time(best.tpot_floor_ms)),
      fmt::format(
          "Whole request: {}. Ranges hold 8 in 10 measurements from unseen sources{}",
          with_range(best.latency.total_ms, best.total_range),
          best.calibrated || best.layout.split ? "" : "; the kernels' efficiencies are borrowed")};
}

Section recommendation(const Sizing& sizing) {
  const SizeRequest& request = sizing.request;
  Section section{.title = fmt::format("{}: {}", sizing.model.name, sizing.reason)};
  for (const std::string& remedy : sizing.remedies)
    section.lines.push_back("It would work with " + remedy + ".");
  if (!sizing.feasible && sizing.remedies.empty())
    section.lines.emplace_back("No single change that was tried makes it work.");
  if (sizing.candidates.empty()) return section;
  const Candidate& best = sizing.candidates[0];
  const std::string setup = fmt::format("{}, with {} at a time{}", deployment_name(sizing, best),
                                        plural(best.batch, "request"),
                                        best.prefill         ? " on each decode worker"
                                        : best.layout.dp > 1 ? " on each replica"
                                                             : "");
  if (sizing.feasible) {
    section.title = fmt::format("Serve {} on {}", best.model, setup);
    section.lines.push_back(
        fmt::format("The batch is limited by {}. Most of a token's time goes to {}.",
                    best.limited_by, best.bottleneck));
  } else {
    section.lines.push_back("The figures below are for " + setup + ".");
  }
  for (std::string& line :
       (request.requests.pooled ? pooled_lines : generating_lines)(request, best))
    section.lines.push_back(std::move(line));
  if (best.cost_per_hour) section.lines.push_back(cost_line(request, best));
  if (best.energy_j_per_token)
    section.lines.push_back(
        fmt::format("Energy: {} per {} at full load, an estimate from the GPUs' power rating",
                    format_energy(1e3 * *best.energy_j_per_token),
                    request.requests.pooled ? "request" : "output token"));
  for (std::string& line : verdict_lines(sizing)) section.lines.push_back(std::move(line));
  section.lines.insert(section.lines.end(), sizing.notes.begin(), sizing.notes.end());
  return section;
}

Section memory_section(const Candidate& best) {
  if (!best.allocations.empty()) return allocations_section(best);
  const GpuMemory& m = best.memory;
  Section table{
      .lines = {fmt::format(
          "Memory per GPU: {} of {} usable; it holds up to {}, or one of {} tokens",
          format_bytes(m.total_bytes()), format_bytes(m.usable_bytes),
          plural(best.largest_batch, "such request"), format_exact(best.longest_context))},
      .columns = {{"Weights", true},
                  {"Activations", true},
                  {"Logits", true},
                  {"Runtime reserve", true},
                  {"KV blocks", true}},
      .rows = {{format_bytes(m.weight_bytes), format_bytes(m.activation_bytes),
                format_bytes(m.logit_bytes), format_bytes(m.reserve_bytes),
                format_bytes(m.cache_bytes)}}};
  if (m.least_cache_bytes != m.unwindowed_cache_bytes) {
    table.lines.push_back(fmt::format(
        "The model needs {} of cache per GPU; an engine that ignores its windows takes {} per GPU",
        format_bytes(m.least_cache_bytes), format_bytes(m.unwindowed_cache_bytes)));
  }
  return table;
}

Section candidates_section(const Sizing& sizing, std::string title,
                           const std::vector<const Candidate*>& shown, bool priced) {
  Section table{.title = std::move(title),
                .columns = {{"Device"},
                            {"GPUs", true},
                            {"Layout"},
                            {"Batch", true},
                            {"TTFT", true},
                            {"TPOT", true},
                            {"Tokens/s total", true},
                            {"Per GPU", true}}};
  if (priced) table.columns.push_back({"Cost per million", true});
  const bool breaks = !std::ranges::all_of(shown, &Candidate::meets_limits);
  if (breaks) table.columns.push_back({"In limits"});
  for (const Candidate* c : shown) {
    table.rows.push_back({line_name(sizing, *c), format_exact(c->gpus()), layout_cell(*c),
                          format_exact(c->batch), format_time(c->latency.ttft_ms),
                          format_time(c->latency.tpot_ms), format_number(c->tokens_per_s),
                          format_number(c->tokens_per_s_per_gpu())});
    if (priced) table.rows.back().push_back(format_number(c->cost_per_million_tokens.value_or(0)));
    if (breaks) table.rows.back().emplace_back(c->meets_limits ? "yes" : "no");
  }
  return with_legend(std::move(table), sizing.request);
}

// The best of each device, model and precision is shown, however far down it is.
Section runners_up(const Sizing& sizing, bool brief) {
  const std::size_t most = brief ? 4 : 40;
  std::vector<const Candidate*> shown;
  for (const Candidate& candidate : sizing.candidates) {
    const auto is_alike = [&](const Candidate* other) {
      return line_name(sizing, *other) == line_name(sizing, candidate);
    };
    if (shown.size() < most || std::ranges::none_of(shown, is_alike)) shown.push_back(&candidate);
  }
  if (shown.size() == 1) shown.clear();
  const SizeRequest& request = sizing.request;
  const bool priced = !request.prices_per_hour.empty();
  Section table = candidates_section(sizing, "The pick and the runners-up", shown, priced);
  if (brief) return table;
  if (request.requests_per_s) return explained(table, sizing, shown, priced ? "An hour" : "GPUs");
  if (priced) return explained(table, sizing, shown, "Cost per million");
  return explained(table, sizing, shown, request.gpus ? "total" : "Per GPU");
}

Section sizing_frontier(const Sizing& sizing, std::size_t most) {
  std::vector<const Candidate*> all;
  for (const Candidate& point : sizing.frontier) {
    if (sizing.candidates.empty() || point.device == sizing.candidates[0].device)
      all.push_back(&point);
  }
  std::vector<const Candidate*> shown;
  const std::size_t count = all.size() > 1 ? std::min(all.size(), most) : 0;
  for (std::size_t i = 0; i < count; ++i) shown.push_back(all[i * (all.size() - 1) / (count - 1)]);
  const bool separate = sizing.feasible && sizing.candidates[0].prefill;
  if (sizing.feasible && !separate && count > 0 && !sizing.request.requests_per_s) {
    const Candidate& pick = sizing.candidates[0];
    const auto tpot = [](const Candidate* c) { return c->latency.tpot_ms; };
    const auto place = std::ranges::lower_bound(shown, tpot(&pick), {}, tpot);
    if (place == shown.end() || tpot(*place) > tpot(&pick)) shown.insert(place, &pick);
  }
  return candidates_section(
      sizing,
      fmt::format("Throughput against latency{}", separate ? ", without separate pools" : ""),
      shown, false);
}

Section rejected_section(const Sizing& sizing, bool brief) {
  if (!brief) return rejections_table(sizing);
  Section section{.title = "Ruled out"};
  for (const Rejection& rejection : sizing.rejected) {
    const bool device_serves =
        std::ranges::count(sizing.candidates, rejection.device, &Candidate::device) > 0;
    if ((device_serves && rejection.legal) || section.lines.size() >= (sizing.feasible ? 3 : 6))
      continue;
    section.lines.push_back(fmt::format("{} on {}: {}", describe(rejection.layout),
                                        sizing.request.devices[rejection.device].name,
                                        rejection_reason(rejection)));
  }
  return section;
}

Section launch_section(const Sizing& sizing) {
  if (sizing.candidates.empty() || !sizing.candidates[0].meets_limits) return {};
  return {.title = "Launch", .lines = sizing.candidates[0].launch, .verbatim = true};
}

Document terminal_view(const Sizing& sizing) {
  if (const auto& confidence = sizing.confidence)
    return {traffic_pick(sizing),
            traffic_candidates(sizing, true),
            rejected_section(sizing, true),
            launch_section(sizing),
            confidence_section(sizing, *confidence),
            benchmark_section(sizing, *confidence)};
  return {recommendation(sizing),
          sizing.candidates.empty() ? Section() : memory_section(sizing.candidates[0]),
          runners_up(sizing, true),
          sizing_frontier(sizing, 6),
          rejected_section(sizing, true),
          launch_section(sizing)};
}

// What it takes to decide comes first, and then what it takes to deploy.
Document whole_view(const Sizing& sizing, bool with_chart) {
  const auto& confidence = sizing.confidence;
  Section details = confidence ? traffic_pick(sizing) : recommendation(sizing);
  Section heading{.title = std::exchange(details.title, "In detail")};
  heading.lines =
      sizing.feasible ? std::vector{summary_line(sizing)} : std::exchange(details.lines, {});
  return {
      heading,
      question_section(sizing),
      decision_section(sizing),
      confidence ? confidence_section(sizing, *confidence) : Section(),
      with_chart ? cost_figure(sizing) : Section(),
      confidence ? traffic_candidates(sizing, false) : runners_up(sizing, false),
      rejected_section(sizing, false),
      details,
      confidence || sizing.candidates.empty() ? Section() : memory_section(sizing.candidates[0]),
      confidence ? Section() : sizing_frontier(sizing, 40),
      launch_section(sizing),
      confidence ? benchmark_section(sizing, *confidence) : Section(),
      {.title = "Warnings", .lines = sizing.warnings}};
}

Section exact_candidates(const Sizing& sizing) {
  Section table{.columns = {{"device"}}};
  for (const auto name : split("tp pp dp ep batch_size fits ttft_ms tpot_ms total_ms tokens_per_s "
                               "tokens_per_s_per_gpu memory_bytes_per_gpu",
                               ' '))
    table.columns.push_back({std::string(name), true});
  if (sizing.request.is_simulated()) {
    for (const auto name : split("precision max_batch_tokens max_sequences p99_ttft_ms p99_tpot_ms "
                                 "p99_is_firm headroom cost_per_hour cost_per_million_tokens",
                                 ' '))
      table.columns.push_back({std::string(name), name != "precision"});
  }
  for (const auto name : split("model attention_dp gpus prefill_device prefill_workers prefill_tp "
                               "prefill_attention_dp prefill_ep",
                               ' '))
    table.columns.push_back({std::string(name), name != "model" && name != "prefill_device"});
  if (!sizing.request.is_simulated()) table.columns.push_back({"precision"});
  const auto or_empty = [](std::optional<double> x) { return x ? fmt::format("{}", *x) : ""; };
  const auto cells = [](const auto&... values) {
    return std::vector{fmt::format("{}", values)...};
  };
  for (const Candidate& c : sizing.candidates) {
    table.rows.push_back(cells(sizing.request.devices[c.device].name, c.layout.tp, c.layout.pp,
                               c.layout.dp, c.layout.ep, c.batch, c.fits, c.latency.ttft_ms,
                               c.latency.tpot_ms, c.latency.total_ms, c.tokens_per_s,
                               c.tokens_per_s_per_gpu(), c.memory.total_bytes()));
    std::vector<std::string>& row = table.rows.back();
    const auto add = [&](const std::vector<std::string>& more) {
      row.insert(row.end(), more.begin(), more.end());
    };
    if (const auto& s = c.served)
      add(cells(c.precision, s->max_batch_tokens, s->max_sequences, s->run.ttft_ms.p99,
                s->run.tpot_ms.p99, s->run.p99_is_firm, or_empty(s->headroom),
                or_empty(c.cost_per_hour), or_empty(c.cost_per_million_tokens)));
    add(cells(c.model, c.layout.attention_dp, c.gpus()));
    const auto& p = c.prefill;
    add(p ? cells(sizing.request.devices[p->device].name, p->layout.dp, p->layout.tp,
                  p->layout.attention_dp, p->layout.ep)
          : std::vector<std::string>(5));
    if (!c.served) row.push_back(c.precision);
  }
  return table;
}

}  // namespace

std::string render(const Sizing& sizing, OutputFormat format, bool colour) {
  if (format == OutputFormat::Json) return to_json(sizing);
  if (!sizing.choices.empty()) return render_choices(sizing, format, colour);
  if (format == OutputFormat::Csv) return to_csv(exact_candidates(sizing));
  return render(without_empty_sections(format == OutputFormat::Table
                                           ? terminal_view(sizing)
                                           : whole_view(sizing, format == OutputFormat::Html)),
                format, colour);
}

std::string render(const Coefficients& coefficients, OutputFormat format, bool colour) {
  if (format == OutputFormat::Json) return to_json(coefficients);
  Section table{
      .title = "Errors of the fit",
      .columns = {
          {"Test"}, {"Quantity"}, {"Rows", true}, {"Median", true}, {"90th percentile", true}}};
  for (const auto& [test, quantities] : coefficients.errors) {
    for (const auto& [name, spread] : quantities) {
      table.rows.push_back({test, name, fmt::format("{}", spread.rows),
                            fmt::format("{:.1f}%", 100 * spread.median),
                            fmt::format("{:.1f}%", 100 * spread.p90)});
    }
  }
  if (table.rows.empty())
    table = {.title = table.title,
             .lines = {
                 "No row is held out, so they are not known, and ranges keep the shipped widths."}};
  return format == OutputFormat::Csv ? to_csv(table) : render(Document{table}, format, colour);
}

}  // namespace ridgeline
