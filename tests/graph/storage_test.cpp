#include <gmock/gmock.h>

#include "ridgeline/graph/storage.hpp"
#include "support/models.hpp"

namespace ridgeline::test {
namespace {

TEST(Storage, OfLlamaEqualsAHandCount) {
  const Analysis analysis = analysis_of(tiny_config(), {.cached_tokens = {3}, .input_tokens = {2}});
  constexpr int layer = 8 * 16 + 8 * 8 + 3 * 8 * 16 + 2 * 8;
  EXPECT_EQ(analysis.parameters.total, 80 + 2 * layer + 8 + 80);
  EXPECT_EQ(analysis.storage.embedding_bytes, 2 * 80);
  EXPECT_EQ(analysis.storage.active_weight_bytes, 2 * (2 * layer + 8 + 80));
  EXPECT_EQ(analysis.storage.kv_cache_bytes, 2 * 5 * 16);
  // At ActMul: the residual, gate, up and their product, for 2 tokens.
  EXPECT_EQ(analysis.storage.activation_bytes, 2 * 2 * (8 + 3 * 16));
  EXPECT_EQ(analysis.storage.total_bytes(), 2704 + 160 + 224);
}

TEST(Storage, ATiedHeadIsReadButNotStoredAgain) {
  const Analysis analysis = analysis_of(tiny_config(R"("tie_word_embeddings": true)"));
  EXPECT_EQ(analysis.parameters.total, 1352 - 80);
  EXPECT_EQ(analysis.storage.weight_bytes(), 2 * (1352 - 80));
  EXPECT_EQ(row_named(analysis, "LM_Head").cost.weight_bytes, 160);
}

TEST(Storage, SetsApartTheExpertsThatATokenDoesNotUse) {
  const Analysis analysis = analysis_of(tiny_mixtral());
  constexpr int idle = 2 * 2 * 3 * 8 * 16;  // Two experts in each of two layers.
  EXPECT_EQ(analysis.parameters.total - analysis.parameters.active, idle);
  EXPECT_EQ(analysis.storage.additional_expert_bytes, 2 * idle);
}

TEST(Storage, AWindowCapsEachSequenceOnItsOwn) {
  const Analysis analysis =
      analysis_of(tiny_config(R"("sliding_window": 4)"), {.cached_tokens = {1, 100}});
  EXPECT_EQ(analysis.storage.kv_cache_bytes, 2 * (2 + 4) * 16);
}

TEST(Storage, RecurrentStateGrowsWithTheBatchAlone) {
  const Analysis analysis = analysis_of(
      R"({"model_type": "mamba", "vocab_size": 10, "hidden_size": 8, "num_hidden_layers": 1, "state_size": 5})",
      {.cached_tokens = {1000}, .batch_size = 3});
  EXPECT_EQ(analysis.storage.state_bytes, 2 * 3 * 16 * (5 + 3));  // 3 columns for the convolution.
  EXPECT_EQ(analysis.storage.kv_cache_bytes, 0);
}

}  // namespace
}  // namespace ridgeline::test
