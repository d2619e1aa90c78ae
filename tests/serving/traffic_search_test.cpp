#include <gmock/gmock.h>

#include <cmath>

#include "ridgeline/core/format.hpp"
#include "ridgeline/serving/size.hpp"
#include "support/models.hpp"
#include "support/refusal.hpp"

namespace ridgeline::test {
namespace {

using testing::Contains;
using testing::HasSubstr;

const Graph& llama_8b_to_size() {
  static const Graph graph = load_model(source_path("examples/llama-3.1-8b.json")).graph;
  return graph;
}

SizeRequest with_tail_limits(double rate, double ttft_ms, double tpot_ms) {
  return {.devices = {find_device("h100-sxm")},
          .pp = 1,
          .traffic = {.prompt_tokens = TokenLengths{500, 4000},
                      .output_tokens = TokenLengths{4, 28},
                      .requests_per_s = rate,
                      .requests = 200},
          .tails = {ttft_ms, tpot_ms}};
}

Simulation simulated_as(const SizeRequest& request, const Candidate& c, double speed = 1) {
  const Served served = c.served.value_or(Served{});
  const Deployment deployment(llama_8b_to_size(), request.devices[c.device],
                              request.engine_on(c.device), c.layout);
  return simulate(deployment.pool({served.max_batch_tokens, served.max_sequences}),
                  make_traffic(request.traffic).faster(speed), {.limits = request.tails});
}

// Every device, layout, number of replicas and length of step, each run to its end.
double cheapest_of_everything(const SizeRequest& request, double most) {
  const auto traffic = make_traffic(request.traffic);
  double least = HUGE_VAL;
  for (std::size_t d = 0; d < request.devices.size(); ++d) {
    const Engine& engine = request.engine_on(d);
    const Count usual = defaults_on(engine, request.devices[d]).step_tokens;
    for (const Count tp : {1, 2, 4, 8}) {
      const double price = request.prices_per_hour[d] * tp.real();
      if (price > most) continue;
      const Deployment deployment(llama_8b_to_size(), request.devices[d], engine, {.tp = tp});
      for (const Count tokens : {usual / 4, usual, min(4 * usual, 16384)}) {
        Pool pool = deployment.pool({.max_batch_tokens = tokens});
        for (; price * pool.workers.real() <= most; pool.workers += 1) {
          if (simulate(pool, traffic, {.limits = request.tails}).meets_limits)
            least = std::min(least, price * pool.workers.real());
        }
      }
    }
  }
  return least;
}

TEST(TrafficSearch, PruningLosesNothingAgainstTryingEverything) {
  for (const auto& [rate, ttft_ms, tpot_ms] : {std::tuple(6.0, 2000.0, 200.0),
                                               {25.0, 500.0, 60.0},
                                               {8.0, 130.0, 100.0},
                                               {12.0, 900.0, 18.0}}) {
    SizeRequest request = with_tail_limits(rate, ttft_ms, tpot_ms);
    request.devices.push_back(find_device("a100-80gb"));
    request.prices_per_hour = {3, 1.3};
    const Candidate pick = size(llama_8b_to_size(), request).candidates.at(0);
    const double cost = pick.cost_per_hour.value_or(0);
    EXPECT_TRUE(simulated_as(request, pick).meets_limits) << rate;
    EXPECT_GE(cheapest_of_everything(request, cost + 0.01), cost) << rate;
  }
}

TEST(TrafficSearch, TheFiguresAreThoseAtTheLoadAndTheHeadroomIsWhereALimitBreaks) {
  SizeRequest request = with_tail_limits(4, 600, 100);
  request.prices_per_hour = {3};
  const Sizing sizing = size(llama_8b_to_size(), request);
  const Candidate& pick = sizing.candidates.at(0);
  const Served served = pick.served.value_or(Served{});
  EXPECT_DOUBLE_EQ(pick.latency.ttft_ms, simulated_as(request, pick).ttft_ms.mean);
  const double headroom = served.headroom.value_or(0);
  ASSERT_GT(headroom, 1);
  EXPECT_TRUE(simulated_as(request, pick, headroom).meets_limits);
  EXPECT_FALSE(simulated_as(request, pick, 1.1 * headroom).meets_limits);
  EXPECT_NEAR(pick.requests_per_s, 4 * headroom, 1e-9);
  EXPECT_EQ(pick.cost_per_month(), 3 * 730);
  // About 4 x 16 tokens a second.
  EXPECT_NEAR(pick.cost_per_million_tokens.value_or(0), 3e6 / 3600 / 64, 1);
  EXPECT_THAT(sizing.warnings, Contains(HasSubstr("a p99 of 200 requests is not firm")));
}

TEST(TrafficSearch, ALimitThatIsBarelyMetOrBarelyMissedIsWithinTheError) {
  SizeRequest request = with_tail_limits(6, 1e4, 1e3);
  request.scheduler.max_batch_tokens = 8192;
  const auto sized = [&] { return size(llama_8b_to_size(), request); };
  const Sizing loose = sized();
  EXPECT_TRUE(loose.confidence.value_or(Confidence{}).pick_holds);
  const double p99 = loose.candidates.at(0).served.value_or(Served{}).run.ttft_ms.p99;

  request.tails.max_p99_ttft_ms = 1.01 * p99;
  const Confidence met = sized().confidence.value_or(Confidence{});
  EXPECT_FALSE(met.pick_holds);
  EXPECT_TRUE(met.runner_up_is_within_error);
  // With steps so much slower, the same load and limits are those of this request.
  SizeRequest slowed = request;
  slowed.tails = {1.01 * p99 / met.step_error.high, 1e3 / met.step_error.high};
  const Candidate dearer = met.dearer.value_or(Candidate{});
  EXPECT_GT(dearer.gpus(), 1);
  EXPECT_TRUE(simulated_as(slowed, dearer, met.step_error.high).meets_limits);
  EXPECT_FALSE(loose.confidence.value_or(Confidence{}).dearer);

  request.tails.max_p99_ttft_ms = 0.99 * p99;
  const Sizing missed = sized();
  EXPECT_EQ(missed.candidates.at(0).layout.gpus(), 2);
  const Candidate cheaper = missed.confidence.value_or(Confidence{}).cheaper.value_or(Candidate{});
  EXPECT_TRUE(cheaper.served && cheaper.layout.gpus() == 1 && !cheaper.meets_limits);
}

TEST(TrafficSearch, TheLaunchAndTheBenchmarkAreThoseOfOneReplica) {
  SizeRequest request = with_tail_limits(12, 1e4, 1e3);
  request.gpus = 3;
  request.scheduler = {.max_batch_tokens = 3000, .max_sequences = 48};
  const Sizing sizing = size(llama_8b_to_size(), request);
  const std::string launch = join(sizing.candidates.at(0).launch, " ");
  for (const char* part : {"Start 3 ", "--max-num-seqs 48", "--max-num-batched-tokens 3000"})
    EXPECT_THAT(launch, HasSubstr(part));
  const std::string benchmark = join(sizing.confidence.value_or(Confidence{}).benchmark, " ");
  // 2,250 x (1 - 0.78) is 495, and 16 x (1 + 0.75) is 28. Every third Poisson arrival is gamma(3).
  for (const char* part : {"--random-input-len 2250", R"({"input": 0.78, "output": 0.75})",
                           "--request-rate 4 --burstiness 3"})
    EXPECT_THAT(benchmark, HasSubstr(part));
}

TEST(TrafficSearch, AFewReplicasStandForMany) {
  SizeRequest request = with_tail_limits(96, 1e4, 1e3);
  request.gpus = 12;
  request.tp = 1;
  request.traffic.output_tokens = TokenLengths::fixed(2);
  request.traffic.requests.reset();
  const Candidate pick = size(llama_8b_to_size(), request).candidates.at(0);
  EXPECT_LT(pick.served.value_or(Served{}).simulated_replicas, 12);
  request.traffic.requests = 6000;
  EXPECT_NEAR(pick.latency.ttft_ms / simulated_as(request, pick).ttft_ms.mean, 1, 0.05);
}

TEST(TrafficSearch, ThePickHoldsInSimulateAndOneReplicaFewerDoesNot) {
  const TokenLengths skewed = parse_lengths("lognormal:1500:1", "");
  const TokenLengths few = TokenLengths::fixed(4);
  for (const TrafficRequest& traffic : std::vector<TrafficRequest>{
           {.prompt_tokens = skewed, .output_tokens = few, .requests_per_s = 60},
           {.prompt_tokens = skewed, .output_tokens = few, .concurrency = 40}}) {
    const SizeRequest request{.devices = {find_device("h100")},
                              .tp = 1,
                              .pp = 1,
                              .traffic = traffic,
                              .scheduler = {.max_batch_tokens = 8192, .max_sequences = 256},
                              .tails = {.max_p99_ttft_ms = 900}};
    const Count gpus = size(llama_8b_to_size(), request).candidates.at(0).layout.gpus();
    for (const Count count : {gpus - 1, gpus}) {
      const SimulateRequest same{.device = request.devices[0],
                                 .traffic = traffic,
                                 .gpus = count,
                                 .scheduler = request.scheduler,
                                 .limits = request.tails};
      EXPECT_EQ(simulate(scenario_of(llama_8b_to_size(), same)).run.meets_limits, count == gpus);
    }
  }
}

TEST(TrafficSearch, WhatCannotBeMetSaysWhatWould) {
  SizeRequest request = with_tail_limits(60, 1000, 100);
  request.gpus = 1;
  const Sizing sizing = size(llama_8b_to_size(), request);
  EXPECT_FALSE(sizing.feasible);
  EXPECT_EQ(sizing.reason, "no layout keeps up with the traffic");
  EXPECT_THAT(sizing.remedies, Contains(HasSubstr("another number of GPUs")));
}

TEST(TrafficSearch, ALimitOnATailIsNeverIgnored) {
  SizeRequest request = with_tail_limits(1, 1000, 100);
  const auto sized = [&] { size(llama_8b_to_size(), request); };
  request.requests.load = Load::Static;
  EXPECT_THAT(refusal(sized), HasSubstr("does not go with --load static"));
  request.requests.load = Load::ClosedLoop;
  request.traffic.requests_per_s.reset();
  EXPECT_THAT(refusal(sized), HasSubstr("a limit on a p99 needs traffic"));
}

}  // namespace
}  // namespace ridgeline::test
