#include <gmock/gmock.h>

#include "ridgeline/graph/precision.hpp"
#include "support/models.hpp"
#include "support/networks.hpp"
#include "support/refusal.hpp"

namespace ridgeline::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

TEST(Precision, EachNamedFormatHasItsScales) {
  constexpr int n = 256 * 256;
  for (const auto& [name, expected] : {std::pair{"fp32", 4 * n},
                                       {"bfloat16", 2 * n},
                                       {"fp8", n + 4},
                                       {"FP8_block", n + 4 * 4},
                                       {"mxfp8", n + n / 32},
                                       {"int8", n + 2 * 256},
                                       {"int4", n / 2 + 2 * n / 128},
                                       {"nvfp4", n / 2 + n / 16 + 4},
                                       {"mxfp4", n / 2 + n / 32}}) {
    EXPECT_EQ(bytes({.shape = {256, 256}, .format = weight_format(name)}, Step()), expected)
        << name;
  }
}

TEST(Precision, AFilesStackedMatricesAreConverted) {
  Network net;
  net.output(net.op("MatMul", {net.fresh_input({4, 3, 8}), net.weight({4, 8, 16})}));
  const Analysis analysis = net.analysis({.weight_dtype = "int8"});
  EXPECT_EQ(analysis.storage.weight_bytes(), 4 * 16 * (8 + 2));
  EXPECT_EQ(analysis.totals.linear_flops, 2 * 4 * 3 * 8 * 16);
}

TEST(Precision, AFilesHeadIsKnownByItsVocabulary) {
  const auto weight_bytes = [](int results) {
    Network net;
    net.output(net.op("Tanh", {net.linear(net.embed({1, 4}, 100, 8), 8, results)}));
    return net.analysis({.weight_dtype = "int8"}).storage.active_weight_bytes;
  };
  EXPECT_EQ(weight_bytes(100), 100 * 8 * 4);
  EXPECT_EQ(weight_bytes(50), 50 * (8 + 2));
}

TEST(Precision, AQuantisedFileIsNotConvertedAgain) {
  Network net;
  const auto weight = net.op("DequantizeLinear", {net.weight({8, 8}, Element::Int8), net.real(1)});
  net.output(net.op("MatMul", {net.fresh_input({1, 8}), weight}));
  EXPECT_THAT(refusal([&] { net.analysis({.weight_dtype = "fp16"}); }),
              HasSubstr("already quantised"));
}

TEST(Precision, WeightsThatStayAreReported) {
  Network net;
  const auto x = net.linear(net.fresh_input({5, 1, 8}), 8, 8);
  net.output(
      net.op("LSTM", {x, net.weight({1, 32, 8}), net.weight({1, 32, 8})}, {{"hidden_size", 8}}));
  EXPECT_THAT(net.analysis({.weight_dtype = "int8"}).model.warnings,
              ElementsAre(HasSubstr("leaves 2.00 KiB"), HasSubstr("the arithmetic stays in fp32")));
}

TEST(Precision, APartBlockHasAWholeScale) {
  EXPECT_EQ(bytes({.shape = {129, 10}, .format = weight_format("fp8-block")}, Step()),
            1290 + 2 * 4);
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
  EXPECT_THAT(graph_of(tiny_config(), {.weight_dtype = "mxfp4"}).info.warnings,
              ElementsAre(HasSubstr("changes nothing")));
}

TEST(Precision, TheCacheHasATypeOfItsOwn) {
  const Analysis analysis = analysis_of(tiny_config(), {.cached_tokens = {9}, .kv_dtype = "fp8"});
  EXPECT_EQ(analysis.storage.kv_cache_bytes, 2 * 10 * 8);
  EXPECT_EQ(row_named(analysis, "Attn - SDPA").cost.input_bytes, 32 + 9 * 8);
}

TEST(Precision, AnUnknownNameGetsASuggestion) {
  EXPECT_THAT(refusal([] { weight_format("nvpf4"); }), HasSubstr("did you mean 'nvfp4'?"));
  EXPECT_THAT(refusal([] { graph_of(tiny_config(), {.kv_dtype = "int64"}); }),
              StartsWith("--kv-dtype is 'int64'"));
}

}  // namespace
}  // namespace ridgeline::test
