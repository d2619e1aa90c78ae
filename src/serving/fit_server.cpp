#include "ridgeline/serving/fit_server.hpp"

#include <algorithm>
#include <cmath>

#include "ridgeline/core/format.hpp"
#include "ridgeline/serving/fit.hpp"
#include "ridgeline/serving/reruns.hpp"

namespace ridgeline {
namespace {

// The scales move by factors, and the two fixed costs by shares of the shortest times that were
// measured, so that one set of pulls suits a fast server and a slow one.
StepOverheads fit_steps(const std::vector<Rerun>& reruns) {
  // One server's runs cannot tell what overlap hides, so the host's costs are what remains.
  StepOverheads start = reruns[0].scenario().pool.overheads;
  if (reruns[0].scenario().pool.policy.overlaps) {
    start.sequence_us *= 1 - start.hidden;
    start.admit_us *= 1 - start.hidden;
  }
  start.hidden = 0;
  double first_ms = HUGE_VAL;
  double sequence_us = HUGE_VAL;
  std::vector<const Rerun*> all;
  for (const Rerun& rerun : reruns) {
    all.push_back(&rerun);
    const ClientRun& run = rerun.sample().run;
    const double gap_ms = run.mean_tpot_ms.value_or(run.mean_gap_ms.value_or(run.mean_ttft_ms));
    const double its_first_ms = run.median_ttft_ms.value_or(run.mean_ttft_ms);
    first_ms = std::min(first_ms, its_first_ms > 0 ? its_first_ms : gap_ms);
    sequence_us = std::min(sequence_us, 1e3 * gap_ms / std::max(1.0, rerun.figures(start).running));
  }
  double prefill = 0;
  double decode = 0;
  double sequence = 0;
  double request = 0;
  const auto overheads = [&] {
    StepOverheads moved = start;
    moved.prefill_scale *= std::exp(prefill);
    moved.decode_scale *= std::exp(decode);
    // A faster stack may shed its overheads, though its kernels cannot beat the hardware.
    for (double* us :
         {&moved.layer_us, &moved.expert_layer_us, &moved.ranks_layer_us, &moved.block_layer_us})
      *us *= std::exp(std::min(4 * decode, 0.0));
    moved.latent_floor_us *= std::exp(std::min(4 * prefill, 0.0));
    moved.sequence_us = std::max(0.0, start.sequence_us + sequence * sequence_us);
    moved.request_ms = std::max(0.0, start.request_ms + request * first_ms);
    return moved;
  };
  const auto least = [](double scale) { return std::log(std::min(0.8 / scale, 1.0)); };
  // Simulated times move in jumps, so slopes are taken over a wide nudge.
  constexpr double nudge = 0.02;
  fit_to_reruns({{&prefill, least(start.prefill_scale), std::log(100), 0.02, nudge},
                 {&decode, least(start.decode_scale), std::log(100), 0.02, nudge},
                 {&sequence, -start.sequence_us / sequence_us, 1, 0.05, nudge},
                 {&request, -start.request_ms / first_ms, 1, 0.05, nudge}},
                overheads, all);
  return overheads();
}

// Closed loops on one replica of the fitted server, at and around the loads that were measured.
std::vector<ServingSample> closed_loops(const std::vector<Rerun>& reruns,
                                        const StepOverheads& overheads) {
  std::vector<ServingSample> samples;
  for (const Rerun& rerun : reruns) {
    const Scenario& scenario = rerun.scenario();
    Layout layout = scenario.layout;
    layout.dp = 1;
    if (scenario.prefill || scenario.extras.draft_tokens) continue;
    Pool pool = scenario.pool;
    pool.overheads = overheads;
    pool.workers = 1;
    const Count prompt = Count::round(rerun.traffic().mean_prompt_tokens());
    const Count output = Count::round(rerun.traffic().mean_output_tokens());
    const Count usual = max(2, Count::round(rerun.figures(overheads).running));
    for (const Count batch : {Count(1), usual, usual * 2}) {
      if (batch > pool.max_sequences) continue;
      const Simulation run =
          simulate(pool, make_traffic({.prompt_tokens = TokenLengths::fixed(prompt),
                                       .output_tokens = TokenLengths::fixed(output),
                                       .concurrency = batch,
                                       .requests = batch * 10}));
      if (run.cache_was_full || run.completed == 0) continue;
      samples.push_back({scenario.device,
                         &find_engine(scenario.engine),
                         "",
                         rerun.sample().graph,
                         layout,
                         {prompt, output, 0, Load::ClosedLoop},
                         batch,
                         run.ttft_ms.mean,
                         output > 1 ? std::optional(run.tpot_ms.mean) : std::nullopt,
                         std::nullopt,
                         false});
    }
  }
  return samples;
}

using ServerRatios = std::map<std::string, std::vector<double>>;

void check_reruns(const std::vector<Rerun>& reruns, const StepOverheads& overheads,
                  ServerRatios& all, std::vector<std::string>& warnings) {
  ServerRatios own;
  for (const Rerun& rerun : reruns) {
    rerun.compare(rerun.figures(overheads), [&](std::string_view name, double ratio) {
      for (ServerRatios* ratios : {&own, &all}) (*ratios)[std::string(name)].push_back(ratio);
      if (!contains(name, "p99") && std::abs(std::log(ratio)) > std::log(1.5))
        warnings.push_back(fmt::format("{}: the fit misses its {} by over a third",
                                       rerun.sample().run.place,
                                       contains(name, "ttft") ? "TTFT" : "TPOT"));
    });
  }
  double miss =
      spread_of(own[own.contains("simulated_tpot") ? "simulated_tpot" : "simulated_ttft"]).median;
  // Near capacity a TTFT is hard to match, but not by so much: that server would be overloaded.
  if (own.contains("simulated_ttft") && spread_of(own["simulated_ttft"]).median > 9)
    miss = spread_of(own["simulated_ttft"]).median;
  const Scenario& scenario = reruns[0].scenario();
  if (miss > 0.3)
    throw Error(fmt::format("no overheads of {} give these times on {} with {}: the best fit "
                            "misses them by a median of {:.0f}%",
                            scenario.engine_title, scenario.device_title, describe(scenario.layout),
                            100 * miss),
                "check the model, its types, the device, the GPUs and the TP against the server's");
}

void fit_server(const std::vector<Rerun>& reruns, ServerRatios& ratios, Coefficients& into) {
  const StepOverheads steps = fit_steps(reruns);
  check_reruns(reruns, steps, ratios, into.warnings);
  const Scenario& scenario = reruns[0].scenario();
  const Engine& engine = find_engine(scenario.engine);
  EngineCoefficients closed = engine_coefficients(into, engine, scenario.device);
  // Rows of a fixed batch have fitted the closed form more directly.
  if (!into.device_engines[scenario.device].contains(engine.name)) {
    closed = {steps.prefill_scale, steps.decode_scale, steps.layer_us,        steps.sequence_us,
              steps.request_ms,    closed.queue,       closed.layer_floor_us, steps.logit_ns};
    closed = fit_closed_form(closed_loops(reruns, steps), reruns[0].sample().server.device, into,
                             closed);
  }
  closed.steps = steps;
  into.device_engines[scenario.device][engine.name] = closed;
}

}  // namespace

void fit_servers(const Measurements& measurements, Coefficients& into) {
  std::map<std::pair<std::string, std::string>, std::vector<Rerun>> servers;
  for (const LoadSample& sample : measurements.loads) {
    if (sample.held_out) continue;
    Rerun rerun(sample, into);
    const Scenario& scenario = rerun.scenario();
    const std::string guess = fmt::format(
        "the server is taken to be {} with {}; if it was not, give --engine, --tp and "
        "--count",
        scenario.engine_title, describe(scenario.layout));
    if (!sample.server.tp && !sample.server.gpus && std::ranges::count(into.warnings, guess) == 0)
      into.warnings.push_back(guess);
    std::vector<Rerun>& its = servers[{scenario.device, scenario.engine}];
    its.push_back(std::move(rerun));
  }
  ServerRatios ratios;
  for (const auto& server : servers) fit_server(server.second, ratios, into);
  for (const auto& [quantity, values] : ratios) into.errors["fit"][quantity] = spread_of(values);
}

}  // namespace ridgeline
