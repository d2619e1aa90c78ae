#include "ridgeline/report/simulation.hpp"

#include <array>
#include <cmath>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/json_fields.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/report/simulation_page.hpp"

namespace ridgeline {
namespace {

struct LatencyRow {
  const char* name;
  const char* title;
  Percentiles times;
};

std::array<LatencyRow, 4> latency_rows(const Simulation& run) {
  return {{{"ttft", "First token (TTFT)", run.ttft_ms},
           {"tpot", "Per later token (TPOT)", run.tpot_ms},
           {"itl", "Between tokens (ITL)", run.itl_ms},
           {"e2e", "Whole request", run.e2e_ms}}};
}

Section latency_section(const Simulation& run, bool for_csv) {
  const std::string unit = for_csv ? "_ms" : "";
  Section section{.title = "Latency", .columns = {{for_csv ? "time" : ""}}};
  for (const char* figure : {"mean", "p50", "p90", "p99"})
    section.columns.push_back({figure + unit, true});
  for (const auto& [name, title, times] : latency_rows(run)) {
    auto& row = section.rows.emplace_back(1, for_csv ? name : title);
    for (const double ms : {times.mean, times.p50, times.p90, times.p99})
      row.push_back(for_csv ? fmt::format("{}", ms) : format_time(ms));
  }
  return section;
}

std::string traffic_words(const Traffic& traffic) {
  std::string pace = "all at once";
  if (traffic.concurrency) pace = "from " + plural(traffic.concurrency, "client");
  if (traffic.requests_per_s > 0) pace = fmt::format("at {:.4g} a second", traffic.requests_per_s);
  return fmt::format("{} {}, with means of {} prompt and {} output tokens",
                     plural(traffic.items.size(), "request"), pace,
                     format_exact(Count::round(traffic.mean_prompt_tokens())),
                     format_exact(Count::round(traffic.mean_output_tokens())));
}

std::string pool_words(const Layout& layout, const Pool& pool) {
  const char* kind = pool.role == Role::Both      ? "worker"
                     : pool.role == Role::Prefill ? "prefill worker"
                                                  : "decode worker";
  return fmt::format("{} of {}: {}up to {} tokens and {} a step, and a cache of {} tokens",
                     plural(layout.dp, kind), describe(layout.times(1)),
                     pool.ranks > 1 ? "on each rank, " : "", format_exact(pool.max_batch_tokens),
                     plural(ceil_div(pool.max_sequences, pool.ranks), "request"),
                     format_exact(pool.cache.tokens()));
}

const char* simulated_basis(const Scenario& scenario) {
  if (scenario.pool.linear) return "given";
  if (scenario.fitted) return "fitted";
  return scenario.calibrated ? "calibrated" : "borrowed";
}

void tail_share_fields(JsonFields& f, const TailShares& tail) {
  f.named("Tail", "Where the time of the slowest hundredth of the requests went.");
  f.or_null("cause", tail.cause,
            "The name of the largest share; None if there is no time to explain.");
  f.or_null("explanation", tail.sentence, "The same as a sentence.");
  f("queueing_share", tail.queueing, "Waiting for a place in a step; first tokens only.");
  f("long_prompts_share", tail.long_prompts,
    "In the steps that read their own prompts; first tokens only.");
  f("cache_pressure_share", tail.cache_pressure,
    "Waiting for room in the cache or, for later tokens, being preempted.");
  f("stalled_decodes_share", tail.stalled_decodes,
    "Lost to other requests' prompts; later tokens only.");
  f("other_share", tail.other, "Overhead outside the steps or, for later tokens, plain decoding.");
}

void pool_limit_fields(JsonFields& f, const Pool& pool) {
  f.named("SchedulerLimits", "`max_sequences` is of a worker, and the rest of each of its ranks.");
  f("max_batch_tokens", pool.max_batch_tokens, "The most in one step.");
  f("max_sequences", pool.max_sequences, "The most requests in one step.");
  f("kv_tokens", pool.cache.tokens(), "What the key-value (KV) cache holds.");
  f("block_tokens", pool.cache.block_tokens, "The unit in which that cache is allocated.");
  f("prefix_cache", pool.cache.keeps_prefixes, "Whether cached prefixes of prompts are reused.");
  f("overlap", pool.policy.overlaps && !pool.linear,
    "Whether a step is formed while the last one runs.");
  f("chunked_prefill", pool.policy.chunks_prompts, "Whether a prompt may be split over steps.");
}

void offered_traffic_fields(JsonFields& f, const Traffic& traffic) {
  f.named("OfferedTraffic", "The requests that were sent.");
  f("requests", Count(traffic.items.size()));
  f.or_null("requests_per_s", traffic.requests_per_s,
            "The mean rate of arrivals; None if there is no rate, as with clients.");
  f.or_null("concurrency", traffic.concurrency,
            "Clients that each send again when answered; None without them.");
  f("mean_prompt_tokens", traffic.mean_prompt_tokens());
  f("mean_output_tokens", traffic.mean_output_tokens());
}

}  // namespace

std::string shortfall_of(const SimulatedServing& result) {
  const Simulation& run = result.run;
  if (run.overloaded)
    return fmt::format(
        "it is overloaded: {:.4g} requests arrive a second{}, so the times grow with the length of "
        "the run",
        result.scenario.traffic.requests_per_s,
        run.capacity_per_s
            ? fmt::format(" and a full queue moves at about {:.3g}", *run.capacity_per_s)
            : " and the queue keeps growing");
  const TailLimits& limits = result.scenario.limits;
  const auto past = [](const char* name, double ms, double limit_ms) {
    return fmt::format("the p99 {} is {}, past the limit of {}", name, format_time(ms),
                       format_time(limit_ms));
  };
  if (run.ttft_ms.p99 > limits.max_p99_ttft_ms.value_or(HUGE_VAL))
    return past("TTFT", run.ttft_ms.p99, *limits.max_p99_ttft_ms);
  if (run.tpot_ms.p99 > limits.max_p99_tpot_ms.value_or(HUGE_VAL))
    return past("TPOT", run.tpot_ms.p99, *limits.max_p99_tpot_ms);
  if (run.rejected && (limits.max_p99_ttft_ms || limits.max_p99_tpot_ms))
    return plural(run.rejected, "request") + " could not be served";
  return "";
}

Document simulation_document(const SimulatedServing& result) {
  const Scenario& s = result.scenario;
  const Simulation& run = result.run;
  const bool mixed = s.prefill && s.prefill->dp && s.prefill_device != s.device;
  Section head{
      .title = fmt::format(
          "{} on {}{} x {} with {}", s.model,
          mixed ? fmt::format("{} x {} and ", s.gpus() - s.layout.gpus(), s.prefill_device_title)
                : "",
          mixed ? s.layout.gpus() : s.gpus(), s.device_title, s.engine_title),
      .lines = {traffic_words(s.traffic)}};
  if (s.prefill && s.pool.prefill) head.lines.push_back(pool_words(*s.prefill, *s.pool.prefill));
  head.lines.push_back(pool_words(s.layout, s.pool));
  for (std::string& line : extras_lines(s.extras)) head.lines.push_back(std::move(line));
  head.lines.push_back(s.pool.linear
                           ? "Step times are given."
                           : fmt::format("Step times are {}. On unseen sources, 8 in 10 mean TPOTs "
                                         "were {:.2f} to {:.2f} times such a prediction.",
                                         simulated_basis(s), s.tpot_error.low, s.tpot_error.high));
  if (const std::string shortfall = shortfall_of(result); !shortfall.empty())
    head.lines.push_back("It falls short: " + shortfall + ".");

  Section load{.title = "Load", .columns = {{""}, {""}}};
  load.rows.push_back(
      {"Served", fmt::format("{:.4g} requests/s, {} output tokens/s", run.requests_per_s,
                             format_exact(Count::round(run.output_tokens_per_s)))});
  if (s.limits.max_p99_ttft_ms || s.limits.max_p99_tpot_ms)
    load.rows.push_back(
        {"Within the limits", fmt::format("{:.4g} requests/s, {:.1f}% of all", run.goodput_per_s,
                                          100 * run.good_share)});
  load.rows.push_back({"Running on a worker", fmt::format("{:.1f} on average, {} at most",
                                                          run.mean_running, run.most_running)});
  load.rows.push_back(
      {"Cache in use", fmt::format("{:.0f}% on average, {:.0f}% at most", 100 * run.mean_cache_use,
                                   100 * run.peak_cache_use)});
  load.rows.push_back(
      {"Prefix hits", fmt::format("{:.0f}% of prompt tokens", 100 * run.prefix_hit_rate)});
  if (s.pool.prefill)
    load.rows.push_back(
        {"Prefill workers",
         fmt::format("{:.0f}% busy; each request's cache moves {}", 100 * run.prefill_busy_share,
                     format_bytes(run.kv_transfer_bytes))});
  load.rows.push_back({"Preemptions", format_exact(run.preemptions)});

  Section tail{.title = "The tail"};
  for (const TailShares* shares : {&run.ttft_tail, &run.tpot_tail}) {
    if (!shares->sentence.empty()) tail.lines.push_back(shares->sentence);
  }
  if (run.p99_is_firm && !run.overloaded)
    tail.lines.push_back(fmt::format(
        "By chance alone, the p99 of such traffic may be {} to {} for TTFT, and {} to {} for TPOT.",
        format_time(run.ttft_p99_range_ms.first), format_time(run.ttft_p99_range_ms.second),
        format_time(run.tpot_p99_range_ms.first), format_time(run.tpot_p99_range_ms.second)));
  if (!run.p99_is_firm) tail.lines.emplace_back("These are too few requests for a firm p99.");
  return {head, latency_section(run, false), load, tail};
}

std::vector<std::string> extras_lines(const Extras& extras) {
  std::vector<std::string> lines;
  if (extras.draft_tokens) {
    const char* drafter = extras.drafter == Drafter::Mtp     ? "the model's own head"
                          : extras.drafter == Drafter::Eagle ? "an EAGLE head"
                                                             : "the draft model";
    lines.push_back(fmt::format(
        "Speculation: {} a step from {}, each kept with a chance of {:g}, give {:.2f} tokens a "
        "step",
        plural(extras.draft_tokens, "draft"), drafter, extras.chance(), extras.tokens_per_step()));
  }
  if (extras.adapters)
    lines.push_back(fmt::format("Adapters: {} of rank {}, all in the GPUs' memory",
                                format_exact(extras.adapters), extras.rank()));
  if (extras.images)
    lines.push_back(fmt::format("Each request has {}, whose tokens are added to its prompt",
                                plural(extras.images, "image")));
  return lines;
}

void layout_fields(JsonFields& f, const Layout& layout) {
  f.named("Layout", "How a model is spread over GPUs.");
  f("tp", layout.tp, "Tensor parallelism: the GPUs that share each layer of a rank.");
  f("pp", layout.pp, "Pipeline parallelism: the stages of a worker.");
  f("dp", layout.dp, "Data parallelism: the workers, each a replica of the model.");
  f("ep", layout.ep,
    "Expert parallelism: the groups of a stage's GPUs that the experts are spread over.");
  f("attention_dp", layout.attention_dp,
    "A stage's ranks of `tp` GPUs, which have their own requests and share the experts.");
  f.when(layout.split.has_value(), [&] {
    f.object(
        "split", layout.split.value_or(Split()),
        [](JsonFields& inner, const Split& split) {
          inner.named("Split", "Where llama.cpp keeps the layers. The head counts as the last.");
          inner("cpu_layers", split.host_layers, "The first ones.");
          inner("gpu_layers", split.card_layers, "On each card in turn.");
          inner("cpu_expert_layers", split.host_expert_layers,
                "First layers whose experts are on the CPU.");
          inner("ubatch_tokens", split.piece_tokens,
                "A step is computed in pieces of so many tokens.");
        },
        "With llama.cpp.");
  });
}

void prefill_pool_fields(JsonFields& f, const Layout& layout, const std::string& device) {
  layout_fields(f, layout);
  f.named("PrefillPool", "Workers that only read prompts.");
  f("gpus", layout.gpus(), "Of all its workers; 0 if prompts arrive with their cache made.");
  f("device", device);
}

void percentile_fields(JsonFields& f, const Percentiles& times) {
  f.named("Percentiles", "The mean and the percentiles of a time, in milliseconds.");
  f("mean", times.mean);
  f("p50", times.p50);
  f("p90", times.p90);
  f("p99", times.p99);
}

void fields(JsonFields& f, const SimulatedServing& result) {
  const Scenario& s = result.scenario;
  const Simulation& run = result.run;
  f.named("Simulation", "If it is overloaded or past a limit, `reason` says so.");
  f("schema", "ridgeline.simulation/1");
  f("model", s.model);
  f("device", s.device);
  f("engine", s.engine);
  f("gpus", s.gpus(), "Of both pools.");
  f("tp", s.layout.tp, "Tensor parallelism: the GPUs that share each layer of a rank.");
  f("pp", s.layout.pp, "Pipeline parallelism: the stages of a worker.");
  f("ep", s.layout.ep,
    "Expert parallelism: the groups of a stage's GPUs that the experts are spread over.");
  f("dp", s.layout.dp, "The workers; with separate pools, those that decode.");
  f("attention_dp", s.layout.attention_dp,
    "A stage's ranks of `tp` GPUs, which have their own requests and share the experts.");
  f.object(
      "prefill", s.prefill,
      [&](JsonFields& inner, const Layout& layout) {
        prefill_pool_fields(inner, layout, s.prefill_device);
      },
      "With separate pools.");
  f.object("scheduler", s.pool, pool_limit_fields);
  f.object("traffic", s.traffic, offered_traffic_fields);
  f.typed("time_basis", simulated_basis(s), "Literal['calibrated', 'borrowed', 'fitted', 'given']",
          "Step times are this device's, other devices', from your `fit`, or from `step_ms`.");
  f("overloaded", run.overloaded, "A queue would grow without end at this rate.");
  f("meets_limits", run.meets_limits,
    "Within any p99 limits, not overloaded, and with no request rejected.");
  f.or_null("reason", shortfall_of(result));
  f("capacity_per_s", run.capacity_per_s, "With a full queue, where that can be told.");
  f.object("ttft_ms", run.ttft_ms, percentile_fields, "The time to the first token (TTFT).");
  f.object("tpot_ms", run.tpot_ms, percentile_fields,
           "The time per output token (TPOT): a request's mean gap after its first token.");
  f.object("itl_ms", run.itl_ms, percentile_fields, "The inter-token latency (ITL): every gap.");
  f.object("e2e_ms", run.e2e_ms, percentile_fields, "From a request's arrival to its last token.");
  const auto around = [](double ms, Range error) {
    return std::vector{ms * error.low, ms * error.high};
  };
  f("ttft_range_ms", around(run.ttft_ms.mean, s.ttft_error),
    "Of the mean. It held 8 in 10 measurements of unseen sources.");
  f("tpot_range_ms", around(run.tpot_ms.mean, s.tpot_error), "Likewise, for the mean TPOT.");
  f("p99_is_firm", run.p99_is_firm, "At least 1,000 requests were completed.");
  f("ttft_p99_range_ms", std::vector{run.ttft_p99_range_ms.first, run.ttft_p99_range_ms.second},
    "Over other samples of such traffic, at about 95%, without the time model's error.");
  f("tpot_p99_range_ms", std::vector{run.tpot_p99_range_ms.first, run.tpot_p99_range_ms.second},
    "Likewise, for the p99 TPOT.");
  f.object("ttft_tail", run.ttft_tail, tail_share_fields);
  f.object("tpot_tail", run.tpot_tail, tail_share_fields);
  f("requests_per_s", run.requests_per_s, "Completed by all workers, over `duration_ms`.");
  f("output_tokens_per_s", run.output_tokens_per_s, "Of all workers, over `duration_ms`.");
  f("goodput_per_s", run.goodput_per_s, "Requests that are within both limits.");
  f("good_share", run.good_share,
    "The share of all requests, rejected ones too, that are within both limits.");
  f("completed", run.completed, "The requests that were answered.");
  f("rejected", run.rejected, "Too long for the model's context, or for the whole cache.");
  f("duration_ms", run.duration_ms, "Simulated time, up to the last answer.");
  f("steps", run.steps, "The engine's steps, over all workers.");
  f("mean_running", run.mean_running, "Requests on one worker, averaged over time.");
  f("most_running", run.most_running, "The most requests on one worker at once.");
  f("mean_cache_use", run.mean_cache_use,
    "The share of a worker's cache that running requests hold, averaged over time.");
  f("peak_cache_use", run.peak_cache_use, "The largest such share.");
  f("prefix_hit_rate", run.prefix_hit_rate, "Of the prompts' tokens.");
  f("preemptions", run.preemptions,
    "How often a full cache sent a running request back to the queue.");
  f("kv_transfer_bytes", run.kv_transfer_bytes, "The mean for a request, from a prefill worker.");
  f.or_null("prefill_busy_share", run.prefill_busy_share,
            "The share of the time that prefill workers are in a step; None without them.");
  f("warnings", result.warnings);
}

std::string render(const SimulatedServing& result, OutputFormat format, bool colour) {
  if (format == OutputFormat::Json) return json_text(json_of_fields(result));
  if (format == OutputFormat::Csv) return to_csv(latency_section(result.run, true));
  Document document = simulation_document(result);
  if (format != OutputFormat::Table)
    document.push_back({.title = "Warnings", .lines = result.warnings});
  if (format == OutputFormat::Html) {
    for (Section& chart : simulation_charts(result.scenario)) document.push_back(std::move(chart));
  }
  return render(without_empty_sections(std::move(document)), format, colour);
}

}  // namespace ridgeline
