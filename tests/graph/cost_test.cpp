#include <gmock/gmock.h>

#include <bit>

#include "ridgeline/graph/cost.hpp"
#include "support/models.hpp"
#include "support/property.hpp"

namespace ridgeline::test {
namespace {

TEST(Cost, OfEachLlamaRowEqualsAHandCount) {
  const Analysis analysis = analysis_of(tiny_config(), {.cached_tokens = {3}, .input_tokens = {2}});
  const auto of = [&](std::string_view name) { return figures_of(row_named(analysis, name).cost); };
  // The stream is 2 tokens of 8 elements, or 32 bytes. A position of the cache is 16 bytes.
  EXPECT_EQ(of("Embedding"), (Figures{0, 32, 2 * 8, 32}));
  EXPECT_EQ(of("Attn - RMSNorm"), (Figures{4 * 16, 16, 32, 32}));
  EXPECT_EQ(of("Attn - QKV_Proj"), (Figures{2 * 2 * 8 * 16, 2 * 8 * 16, 32, 64}));
  EXPECT_EQ(of("Attn - RoPE"), (Figures{3 * 2 * 12, 0, 48, 48}));
  // The queries see 4 + 5 keys in each of 4 heads: 8 FLOPs of products and 5 of softmax per pair.
  EXPECT_EQ(of("Attn - SDPA"), (Figures{9 * 4 * (8 + 5), 0, 64 + 3 * 16, 32 + 2 * 16}));
  EXPECT_EQ(of("Attn - O_Proj"), (Figures{2 * 2 * 8 * 8, 2 * 8 * 8, 32, 32}));
  EXPECT_EQ(of("Attn - ResidualAdd"), (Figures{16, 0, 64, 32}));
  EXPECT_EQ(of("Ffn - GateUp_Proj"), (Figures{2 * 2 * 8 * 32, 2 * 8 * 32, 32, 128}));
  EXPECT_EQ(of("Ffn - ActMul"), (Figures{5 * 32, 0, 128, 64}));
  EXPECT_EQ(of("Ffn - Down_Proj"), (Figures{2 * 2 * 16 * 8, 2 * 16 * 8, 64, 32}));
  EXPECT_EQ(of("LM_Head"), (Figures{2 * 8 * 10, 2 * 8 * 10, 16, 20}));  // The last position only.

  EXPECT_EQ(analysis.totals.linear_flops, 2 * (512 + 256 + 1024 + 512) + 160);
  EXPECT_EQ(analysis.totals.attention_flops, 2 * 9 * 4 * 8);
  EXPECT_EQ(analysis.totals.matmul_flops, analysis.totals.linear_flops + 2 * 10 * 4 * 8);
}

TEST(Cost, ABiasAddsFlopsButIsNotAProduct) {
  const Cost biased =
      row_named(analysis_of(tiny_config(R"("attention_bias": true)")), "Attn - O_Proj").cost;
  EXPECT_EQ(figures_of(biased), (Figures{128 + 8, 128 + 16, 16, 16}));
  EXPECT_EQ(biased.linear_flops, 128);
}

TEST(Cost, FollowsTheActivation) {
  for (const auto& [name, flops] :
       {std::pair{"relu", 1}, {"relu2", 2}, {"silu", 4}, {"gelu", 5}, {"gelu_new", 8}}) {
    const Analysis analysis =
        analysis_of(tiny_config(R"("hidden_act": ")" + std::string(name) + '"'));
    EXPECT_EQ(row_named(analysis, "Ffn - ActMul").cost.flops, 16 * (flops + 1)) << name;
  }
}

TEST(Cost, PartialRopeTouchesOnlyWhatTurns) {
  const Analysis analysis = analysis_of(
      tiny_config(R"("model_type": "phi3", "head_dim": 8, "partial_rotary_factor": 0.25)"));
  EXPECT_EQ(figures_of(row_named(analysis, "Attn - RoPE").cost), (Figures{3 * 6 * 2, 0, 24, 24}));
}

TEST(Cost, ANewSequenceReadsNoRecurrentState) {
  constexpr const char* mamba =
      R"({"model_type": "mamba", "vocab_size": 10, "hidden_size": 8, "num_hidden_layers": 1, "state_size": 4})";
  const Cost first = row_named(analysis_of(mamba), "Mamba - Scan").cost;
  const Cost later = row_named(analysis_of(mamba, {.cached_tokens = {900}}), "Mamba - Scan").cost;
  EXPECT_EQ(later.input_bytes - first.input_bytes, 2 * 16 * 4);
  EXPECT_EQ(later.flops, 7 * 16 * 4);
}

TEST(Experts, ComputeKPerTokenAndReadThoseExpectedToBeUsed) {
  const auto down = [](Count tokens) {
    return row_named(analysis_of(tiny_mixtral(), {.input_tokens = {tokens}}),
                     "Ffn - RoutedExp_Down_Proj")
        .cost;
  };
  constexpr int expert_bytes = 2 * 16 * 8;
  EXPECT_EQ(figures_of(down(1)), (Figures{2 * 2 * 16 * 8, 2 * expert_bytes, 64, 32}));
  EXPECT_EQ(down(2).weight_bytes, 3 * expert_bytes);  // 4 (1 - 1/2 * 1/2)
  EXPECT_EQ(down(100).weight_bytes, 4 * expert_bytes);
  EXPECT_EQ(down(100).flops, 100 * down(1).flops);
}

TEST(Experts, TouchedIsTheMeanOverEveryRouting) {
  const std::array<unsigned, 6> two_of_four{0b0011, 0b0101, 0b0110, 0b1001, 0b1010, 0b1100};
  double sum = 0;
  for (const unsigned a : two_of_four) {
    for (const unsigned b : two_of_four) {
      for (const unsigned c : two_of_four) sum += std::popcount(a | b | c);
    }
  }
  EXPECT_DOUBLE_EQ(experts_touched({.experts = 4, .per_token = 2}, 3), sum / (6 * 6 * 6));
}

TEST(Cost, FlopsOfAMixedStepAreTheSumOfItsParts) {
  const Graph graph = graph_of(tiny_mixtral(R"("sliding_window": 7)"));
  EXPECT_TRUE(holds([&] {
    const Group a{any_between(1, 4), any_between(0, 20), any_between(1, 20)};
    const Group b{any_between(1, 4), any_between(0, 20), any_between(1, 20)};
    const Cost both = cost(graph, Step({a, b}));
    Cost apart = cost(graph, Step({a}));
    apart.add(cost(graph, Step({b})));
    RC_ASSERT(both.flops == apart.flops);
    RC_ASSERT(both.output_bytes == apart.output_bytes);
    RC_ASSERT(both.weight_bytes < apart.weight_bytes);
  }));
}

TEST(Cost, OfAChunkedPrefillAttendsToTheSamePairs) {
  const Graph graph = graph_of(tiny_config(R"("sliding_window": 7)"));
  EXPECT_TRUE(holds([&] {
    const int first = any_between(1, 20);
    const int rest = any_between(1, 20);
    RC_ASSERT(cost(graph, Step({{1, 0, first + rest}})).attention_flops ==
              cost(graph, Step({{1, 0, first}})).attention_flops +
                  cost(graph, Step({{1, first, rest}})).attention_flops);
  }));
}

}  // namespace
}  // namespace ridgeline::test
