// Ranks, wide experts, separate pools, drafts, adapters and pooling, as `size` and `simulate` take
// them.
#include <gmock/gmock.h>

#include <random>
#include <set>

#include "ridgeline/core/format.hpp"
#include "ridgeline/graph/cost.hpp"
#include "ridgeline/graph/shard.hpp"
#include "ridgeline/serving/scenario.hpp"
#include "ridgeline/serving/search.hpp"
#include "support/models.hpp"
#include "support/refusal.hpp"

namespace ridgeline::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

const Graph& deepseek() {
  static const Graph graph = example_graph("deepseek-v3");
  return graph;
}

SizeRequest on_many(const char* device, Count gpus) {
  return {.devices = {find_device(device)}, .requests = {2000, 1000}, .gpus = gpus};
}

Candidate wide(SizeRequest request, Count ranks, Count batch) {
  request.gpus = request.attention_dp = request.ep = ranks;
  request.tp = 1;
  request.batch = batch;
  return size(deepseek(), request).candidates.at(0);
}

TEST(WideExperts, ATokenIsSentOnceToEachGpuThatHasOneOfItsExperts) {
  std::mt19937 random(1);
  for (const int gpus : {2, 8, 64}) {
    double copies = 0;
    for (int token = 0; token < 4000; ++token) {
      std::set<unsigned> experts;
      while (experts.size() < 8) experts.insert(random() % 256);
      std::set<unsigned> others;
      for (const unsigned expert : experts) others.insert(expert % gpus);
      others.erase(0);
      copies += static_cast<double>(others.size()) / 4000;
    }
    const Step step({{.input = 100}}, 0, {1, gpus, gpus});
    const Graph sharded = shard(deepseek(), step.parallelism());
    ASSERT_EQ(std::ranges::count(sharded.nodes, Op::AllToAll, &Node::op), 2);
    EXPECT_EQ(std::ranges::count(sharded.nodes, Op::AllReduce, &Node::op), 0);
    // It leaves in FP8 and returns in BF16, in each of 58 layers.
    EXPECT_NEAR(cost(sharded, step).link_bytes.real() / (58 * 100 * 7168 * 3 * copies), 1, 0.02);
  }
}

TEST(WideExperts, RanksTogetherDoTheArithmeticOfOneDevice) {
  const Step rank({{.count = 5, .cached = 900}}, 0, {1, 16, 16});
  EXPECT_EQ(16 * cost(shard(deepseek(), rank.parallelism()), rank).matmul_flops,
            cost(deepseek(), Step({{.count = 80, .cached = 900}})).matmul_flops);
}

TEST(WideExperts, AGpuHoldsWholeExpertsAndItsOwnRequests) {
  const SizeRequest request = on_many("gb200", 0);
  const Count expert =
      Count(58) * 3 * (7168 * 2048 + 4 * 56 * 16);  // FP8, with a scale for each block.
  const GpuMemory on_32 = wide(request, 32, 64).memory;
  const GpuMemory on_72 = wide(request, 72, 73).memory;
  EXPECT_EQ(on_32.weight_bytes - on_72.weight_bytes, (8 - 4) * expert);
  EXPECT_EQ(on_32.least_cache_bytes, Count(2) * 3008 * 61 * 576 * 2);
  EXPECT_EQ(on_72.least_cache_bytes, on_32.least_cache_bytes);
}

TEST(WideExperts, TheSearchFindsThemUnaided) {
  const Sizing sizing = size(deepseek(), on_many("h200", 64));
  const Candidate& pick = sizing.candidates.at(0);
  EXPECT_GE(pick.layout.attention_dp, 8);
  EXPECT_EQ(pick.layout.ep, pick.layout.stage_gpus());
  EXPECT_GT(pick.batch, 512);
  EXPECT_TRUE(sizing.separation.has_value());

  SizeRequest rack = on_many("gb200", 0);
  rack.gpus.reset();
  rack.ep = 72;
  const Candidate whole = size(deepseek(), rack).candidates.at(0);
  EXPECT_EQ(whole.gpus(), 72);
  EXPECT_THAT(join(whole.launch, "\n"),
              AllOf(HasSubstr("--nnodes 18"), HasSubstr("--enable-eplb")));
}

TEST(WideExperts, OverANetworkEachTokenHasABufferAtEveryExpert) {
  const auto reserve = [](const char* device) {
    return wide(on_many(device, 0), 16, 16 * 128).memory.reserve_bytes;
  };
  EXPECT_EQ(reserve("b200") - reserve("gb200"), Count(4) * 256 * 128 * 7168 * 2);
}

TEST(WideExperts, ARackIsOneDomain) {
  SizeRequest request = on_many("gb200", 0);
  const double in_rack = wide(request, 32, 4096).latency.decode_ms;
  request.cluster.gpus_per_domain = 4;
  EXPECT_GT(wide(request, 32, 4096).latency.decode_ms, 1.3 * in_rack);
}

TEST(WideExperts, TheClosedFormAgreesWithTheSimulator) {
  for (const auto& [engine, separate] :
       {std::pair("vllm", false), {"trtllm", false}, {"sglang", true}}) {
    SizeRequest request = on_many("h200", 32);
    request.engines = {engine};
    request.separation = separate ? Pools::Separate : Pools::Together;
    request.max_tpot_ms = 70;
    const Candidate pick = size(deepseek(), request).candidates.at(0);
    const Layout& layout = pick.layout;
    const Count clients = Count::round(pick.requests_per_s * pick.latency.total_ms / 1e3);
    SimulateRequest same{.device = request.devices[0],
                         .engine = engine,
                         .traffic = {.prompt_tokens = TokenLengths{1500, 2500},
                                     .output_tokens = TokenLengths{500, 1500},
                                     .concurrency = clients,
                                     .requests = 12 * clients},
                         .gpus = pick.gpus(),
                         .tp = layout.tp,
                         .pp = layout.pp,
                         .ep = layout.ep,
                         .attention_dp = layout.attention_dp};
    if (const auto& pool = pick.prefill)
      same.pools = {pool->layout.dp, pool->layout.tp, pool->layout.attention_dp, pool->layout.ep,
                    layout.dp};
    const Simulation run = simulate(scenario_of(deepseek(), same)).run;
    EXPECT_NEAR(run.tpot_ms.mean / pick.latency.tpot_ms, 1, 0.2) << describe(pick);
    EXPECT_NEAR(run.output_tokens_per_s / pick.tokens_per_s, 1, 0.25) << describe(pick);
  }
}

// NVIDIA's "Performance Overview" of TensorRT-LLM 1.2 gives these for DeepSeek-R1. No fit has seen
// them.
TEST(WideExperts, ThroughputIsNearWhatNvidiaPublishes) {
  for (const auto& [device, gpus, weights, prompt, output, published] :
       {std::tuple("h200", 8, "fp8-block", 1000, 1000, 1627),
        {"b200", 4, "nvfp4", 1000, 1000, 6463},
        {"b200", 4, "nvfp4", 1024, 8192, 3862},
        {"gb200", 4, "nvfp4", 8192, 1024, 1192}}) {
    SizeRequest request = on_many(device, gpus);
    request.engines = {"trtllm"};
    request.requests = {prompt, output};
    const Graph graph = example_graph("deepseek-v3", {.weight_dtype = weights, .kv_dtype = "fp8"});
    EXPECT_NEAR(size(graph, request).candidates.at(0).tokens_per_s_per_gpu() / published, 1, 0.3)
        << device;
  }
}

// What a pick is worth, with the margin that a pipeline has to earn.
double worth_of(const Graph& graph, const SizeRequest& request) {
  const Sizing sizing = size(graph, request);
  double best = 0;
  for (const Candidate& c : sizing.candidates) {
    EXPECT_GE(c.latency.tpot_ms, c.tpot_floor_ms);
    EXPECT_GE(c.latency.ttft_ms, c.ttft_floor_ms);
    if (best == 0 && c.fits && c.meets_limits) best = merit(c) * c.gpus().real();
  }
  return best;
}

TEST(LargeSearch, MoreOfAnythingNeverGivesAWorsePick) {
  const Graph mixtral = example_graph("mixtral-8x7b");
  std::mt19937 random(7);
  const auto one_of = [&](const auto&... all) {
    return std::array{all...}[random() % sizeof...(all)];
  };
  for (int round = 0; round < 12; ++round) {
    const Graph& graph = round % 2 == 0 ? deepseek() : mixtral;
    SizeRequest base = on_many(one_of(+"h100", +"h200", +"gb200"), one_of(16, 24, 32));
    base.engines = {one_of(+"vllm", +"sglang", +"trtllm")};
    base.requests = {one_of(500, 2000, 8000), one_of(100, 1000)};
    base.max_tpot_ms = one_of(25.0, 50.0, 200.0);
    base.max_ttft_ms = one_of(1500.0, 20'000.0);
    base.extras.draft_tokens = one_of(0, 0, 2);
    std::vector<SizeRequest> better(6, base);
    better[0].gpus = base.gpus.value_or(0) + 8;
    better[1].devices[0].memory_bytes += Count(20) * (1 << 30);
    better[2].devices[0].link.bandwidth_gb_per_s *= 2;
    better[3].cluster.network_gb_per_s = 100;
    better[4].max_tpot_ms = 1.3 * base.max_tpot_ms.value_or(0);
    better[5].max_ttft_ms = 2 * base.max_ttft_ms.value_or(0);
    const double before = worth_of(graph, base);
    for (std::size_t i = 0; i < better.size(); ++i)
      EXPECT_GE(worth_of(graph, better[i]), 0.999 * before)
          << "round " << round << ", change " << i;
  }
}

TEST(LargeSearch, NoStepIsUnderItsFloor) {
  const Device device = find_device("b200");
  for (const char* engine : {"vllm", "sglang", "trtllm"}) {
    for (const Count ranks : {8, 48}) {
      const Layout layout{.ep = ranks, .attention_dp = ranks};
      const Pool pool = Deployment(deepseek(), device, find_engine(engine), layout).pool();
      ServedGraphs graphs(deepseek());
      const KernelModel kernels(device);
      const Replica replica(graphs, kernels, layout);
      for (const int each : {1, 30, 300}) {
        const Traffic traffic{.items = std::vector<TrafficItem>(
                                  static_cast<std::size_t>(each * ranks.value()), {0, 20, 3})};
        simulate(pool, traffic, {.on_step = [&](const StepRecord& step) {
                   const StepRecord::Entry& entry = step.entries.at(0);
                   const std::vector<Group> groups{
                       {Count(step.entries.size()) / ranks, entry.computed, entry.tokens}};
                   EXPECT_GE(step.end_ms - step.start_ms, replica.run(Batch(groups)).floor_ms);
                 }});
      }
    }
  }
}

TEST(SeparatePools, APickForTrafficHoldsWhenItIsSimulated) {
  const Graph graph = example_graph("llama-3.1-70b", {.weight_dtype = "fp8"});
  SizeRequest request{.devices = {find_device("h200")},
                      .traffic = {.prompt_tokens = TokenLengths{2000, 14'000},
                                  .output_tokens = TokenLengths{20, 180},
                                  .requests_per_s = 6},
                      .tails = {5000, 25}};
  const Sizing sizing = size(graph, request);
  const Candidate& pick = sizing.candidates.at(0);
  ASSERT_TRUE(pick.prefill && sizing.separation);
  const Layout reader = pick.prefill.value_or(PrefillPool()).layout;
  EXPECT_TRUE(simulate(scenario_of(graph, {.device = request.devices[0],
                                           .traffic = request.traffic,
                                           .tp = pick.layout.tp,
                                           .limits = request.tails,
                                           .pools = {reader.dp, reader.tp, 1, 1, pick.layout.dp}}))
                  .run.meets_limits);
  request.separation = Pools::Together;
  EXPECT_NEAR(size(graph, request).candidates.at(0).gpus().real() / pick.gpus().real(),
              sizing.separation.value_or(Separation()).gain.value_or(0), 1e-9);
}

TEST(SeparatePools, EachDeviceIsListedWithWhatItNeedsAlone) {
  const Graph graph = example_graph("llama-3.1-70b", {.weight_dtype = "fp8"});
  const SizeRequest request{.devices = {find_device("b200"), find_device("h200")},
                            .prices_per_hour = {2, 3},
                            .traffic = {.prompt_tokens = TokenLengths{2000, 14'000},
                                        .output_tokens = TokenLengths{20, 180},
                                        .requests_per_s = 6},
                            .tails = {5000, 25}};
  SizeRequest alone = request;
  alone.devices = {request.devices[1]};
  alone.prices_per_hour = {3};
  const Candidate needed = size(graph, alone).candidates.at(0);
  ASSERT_TRUE(needed.prefill);
  const Sizing both = size(graph, request);
  const auto listed = std::ranges::find_if(both.candidates, [](const Candidate& c) {
    return c.device == 1 && (!c.prefill || c.prefill->device == 1);
  });
  ASSERT_NE(listed, both.candidates.end());
  EXPECT_EQ(both.candidates[0].device, 0);
  EXPECT_EQ(listed->gpus(), needed.gpus());
}

TEST(SeparatePools, TheCountThatIsPickedIsFeasibleWhenItIsGiven) {
  SizeRequest request{.devices = {find_device("h200")},
                      .traffic = {.prompt_tokens = TokenLengths{1000, 6000},
                                  .output_tokens = TokenLengths{20, 100},
                                  .requests_per_s = 30},
                      .tails = {3000, 40},
                      .separation = Pools::Separate};
  const Count least = size(deepseek(), request).candidates.at(0).gpus();
  for (const Count count : {least, least + 1, least + 8}) {
    request.gpus = count;
    EXPECT_EQ(size(deepseek(), request).candidates.at(0).gpus(), count / 8 * 8);
  }
}

TEST(SeparatePools, ClientsThatMayWaitNeedOneWorkerOfEach) {
  const SizeRequest request{.devices = {find_device("h100")},
                            .traffic = {.prompt_tokens = TokenLengths::fixed(4000),
                                        .output_tokens = TokenLengths::fixed(30),
                                        .concurrency = 256,
                                        .requests = 1000},
                            .tails = {.max_p99_tpot_ms = 30},
                            .separation = Pools::Separate};
  EXPECT_EQ(size(example_graph("llama-3.1-8b"), request).candidates.at(0).gpus(), 2);
}

TEST(SeparatePools, ASlowNetworkHoldsUpTheFirstToken) {
  const Graph graph = example_graph("llama-3.1-8b");
  const auto first_ms = [&](const char* prefill_device) {
    SimulateRequest request{.device = find_device("h100"),
                            .traffic = {.prompt_tokens = TokenLengths::fixed(4000),
                                        .output_tokens = TokenLengths::fixed(2),
                                        .concurrency = 1,
                                        .requests = 1},
                            .cluster = {.network_gb_per_s = 1},
                            .prefill_device = find_device(prefill_device)};
    return simulate(scenario_of(graph, request)).run.ttft_ms.mean;
  };
  // 128 KiB a token, at 80% of 1 GB/s. The same device is reached over NVLink.
  EXPECT_NEAR(first_ms("h800") - first_ms("h100"), 4000 * 131'072 / 0.8e6, 5);
}

TEST(Extras, AHeadAndAdaptersTakeTheMemoryOfTheirTensors) {
  const auto memory_with = [](const Graph& graph, const Extras& extras) {
    const ServedGraphs graphs(graph, settled(extras, graph, 2, ""));
    return MemoryModel(graphs.resident(), {}, {15, 2}, 1, Engine()).at(1);
  };
  const GpuMemory plain = memory_with(deepseek(), {});
  const GpuMemory ahead = memory_with(deepseek(), {.draft_tokens = 1});
  EXPECT_EQ(ahead.cache_bytes * 61, plain.cache_bytes * 62);
  EXPECT_NEAR((ahead.weight_bytes - plain.weight_bytes).real(), 257 * 3 * 7168.0 * 2048 + 187e6,
              1e7);
  const Graph mamba = graph_of(R"({"model_type": "mamba2"})");
  const Graph hollow = graph_of(R"({"model_type": "mamba2", "num_hidden_layers": 1})");
  EXPECT_EQ(memory_with(mamba, {.draft_tokens = 3, .drafter = Drafter::Mtp}).cache_bytes,
            4 * memory_with(mamba, {}).cache_bytes + memory_with(hollow, {}).cache_bytes);
  // PEFT counts 41,943,040 parameters for rank 16 on all seven projections of this model.
  const Graph llama = example_graph("llama-3.1-8b");
  EXPECT_EQ(memory_with(llama, {.adapters = 10}).weight_bytes - memory_with(llama, {}).weight_bytes,
            Count(10) * 41'943'040 * 2);
}

TEST(Extras, SpeculationPaysUpToTheBatchThatItNames) {
  const Graph graph = example_graph("llama-3.1-70b", {.weight_dtype = "fp8"});
  SizeRequest request{
      .devices = {find_device("h200")}, .requests = {200, 400}, .gpus = 2, .tp = 2, .batch = 1};
  const auto gain_at = [&](Count batch) {
    SizeRequest plain = request;
    plain.batch = batch;
    SizeRequest drafting = plain;
    plain.extras = {};
    return size(graph, plain).candidates.at(0).latency.tpot_ms /
           size(graph, drafting).candidates.at(0).latency.tpot_ms;
  };
  request.extras = {.draft_tokens = 4, .acceptance = 0.6};
  const SpeculationGain found = size(graph, request).speculation.value_or(SpeculationGain());
  EXPECT_DOUBLE_EQ(found.gain, gain_at(1));
  EXPECT_GT(found.gain, 1.4);
  EXPECT_LE(gain_at(found.break_even_batch.value_or(1)), 1);
  EXPECT_GT(gain_at(found.break_even_batch.value_or(2) / 2), 1);

  request.extras.drafter = Drafter::Mtp;
  EXPECT_THAT(size(graph, request).warnings,
              testing::Contains(HasSubstr("declares no multi-token")));
  request.extras = {.draft_tokens = 1,
                    .draft = std::make_shared<const Graph>(example_graph("qwen3-32b"))};
  EXPECT_THAT(refusal([&] { size(graph, request); }), HasSubstr("different vocabularies"));
}

TEST(Extras, EachEngineIsLaunchedWithItsOwnCountsAndFlags) {
  const auto launch = [](const char* engine) {
    SizeRequest request = on_many("h200", 32);
    request.engines = {engine};
    request.tp = request.pools.prefill_tp = request.pools.prefill_workers = 1;
    request.attention_dp = 24;
    request.pools.prefill_attention_dp = 8;
    request.batch = 24 * 8;
    request.extras.draft_tokens = 2;
    return replace_all(join(size(deepseek(), request).candidates.at(0).launch, "\n"), " \\\n ", "");
  };
  EXPECT_THAT(launch("vllm"),
              AllOf(HasSubstr("--data-parallel-size 24 --enable-expert-parallel --all2all-backend "
                              "deepep_low_latency --enable-eplb"),
                    HasSubstr("--max-num-seqs 8 --max-num-batched-tokens 64 "),
                    HasSubstr("--spec-method mtp --spec-tokens 2"), HasSubstr("kv_producer"),
                    HasSubstr("--decode http://DECODE_1:8000")));
  EXPECT_THAT(
      launch("sglang"),
      AllOf(HasSubstr("--tp-size 24 --attn-dp-size 24"), HasSubstr("--ep-num-redundant-experts 8 "),
            HasSubstr("--max-running-requests 192 "), HasSubstr("TOKENS_PER_RANK=24 "),
            HasSubstr("--speculative-num-draft-tokens 3")));
  EXPECT_THAT(launch("trtllm"), AllOf(HasSubstr("--tp_size 24 --enable_attention_dp --ep_size 24"),
                                      HasSubstr("num_slots=264"), HasSubstr("--max_batch_size 16 "),
                                      HasSubstr("trtllm-serve disaggregated")));
}

}  // namespace
}  // namespace ridgeline::test
