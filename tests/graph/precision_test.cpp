#include <gmock/gmock.h>

#include "ridgeline/graph/precision.hpp"
#include "support/models.hpp"
#include "support/refusal.hpp"

namespace ridgeline::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

TEST(Precision, EachNamedFormatHasItsScales) {
  constexpr int n = 256 * 256;
  for (const auto& [name, expected] : {std::pair{"fp32", 4 * n}, {"bfloat16", 2 * n}, {"fp8", n + 4}, {"FP8_block", n + 4 * 4},
       {"mxfp8", n + n / 32}, {"int8", n + 2 * 256}, {"int4", n / 2 + 2 * n / 128}, {"nvfp4", n / 2 + n / 16 + 4}, {"mxfp4", n / 2 + n / 32}}) {
    EXPECT_EQ(bytes({.shape = {256, 256}, .format = weight_format(name)}, Step()), expected) << name;
  }
}

TEST(Precision, APartBlockHasAWholeScale) {
  EXPECT_EQ(bytes({.shape = {129, 10}, .format = weight_format("fp8-block")}, Step()), 1290 + 2 * 4);
}

TEST(Precision, AFloatTypeAppliesToTheWholeModel) {
  const Analysis half = analysis_of(tiny_config());
  const Analysis full = analysis_of(tiny_config(), {.weight_dtype = "fp32"});
  EXPECT_EQ(full.storage.total_bytes(), 2 * half.storage.total_bytes());
  EXPECT_EQ(full.totals.flops, half.totals.flops);
}

TEST(Precision, AQuantisedTypeSparesTheRouterTheEmbeddingAndTheHead) {
  const Analysis analysis = analysis_of(tiny_mixtral(), {.weight_dtype = "fp8"});
  EXPECT_EQ(row_named(analysis, "Attn - O_Proj").cost.weight_bytes, 64 + 4);
  EXPECT_EQ(row_named(analysis, "Attn - O_Proj").dtype, DType::Fp8);
  EXPECT_EQ(row_named(analysis, "Ffn - Router").cost.weight_bytes, 2 * 8 * 4);
  EXPECT_EQ(row_named(analysis, "LM_Head").cost.weight_bytes, 160);
  EXPECT_EQ(analysis.storage.embedding_bytes, 160);
}

TEST(Precision, Mxfp4ConvertsOnlyExpertsAndSaysIfThereAreNone) {
  const Analysis analysis = analysis_of(tiny_mixtral(), {.weight_dtype = "mxfp4"});
  EXPECT_EQ(row_named(analysis, "Attn - O_Proj").cost.weight_bytes, 128);
  EXPECT_EQ(row_named(analysis, "Ffn - RoutedExp_Down_Proj").cost.weight_bytes, 2 * (64 + 8));
  EXPECT_THAT(graph_of(tiny_config(), {.weight_dtype = "mxfp4"}).info.warnings, ElementsAre(HasSubstr("changes nothing")));
}

TEST(Precision, TheCacheHasATypeOfItsOwn) {
  const Analysis analysis = analysis_of(tiny_config(), {.cached_tokens = {9}, .kv_dtype = "fp8"});
  EXPECT_EQ(analysis.storage.kv_cache_bytes, 2 * 10 * 8);
  EXPECT_EQ(row_named(analysis, "Attn - SDPA").cost.input_bytes, 32 + 9 * 8);
}

TEST(Precision, AnUnknownNameGetsASuggestion) {
  EXPECT_THAT(refusal([] { weight_format("nvpf4"); }), HasSubstr("did you mean 'nvfp4'?"));
  EXPECT_THAT(refusal([] { graph_of(tiny_config(), {.kv_dtype = "int64"}); }), StartsWith("--kv-dtype is 'int64'"));
}

}  // namespace
}  // namespace ridgeline::test
