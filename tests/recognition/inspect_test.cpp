#include <gmock/gmock.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "ridgeline/core/error.hpp"
#include "ridgeline/core/file.hpp"
#include "ridgeline/core/text.hpp"
#include "ridgeline/graph/cost.hpp"
#include "ridgeline/graph/unroll.hpp"
#include "ridgeline/report/inspection.hpp"
#include "support/networks.hpp"
#include "support/program.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

WorkloadProfile profile_of(const Network& net) {
  return inspect(parse_model(net.model(), "test.onnx")).profile;
}
WorkloadProfile profile_of(const std::string& config, const Query& query = {}) {
  return inspect(parse_model(config, "tiny.json", query)).profile;
}

Finding finding_of(const WorkloadProfile& profile, const std::string& name) {
  const auto found = std::ranges::find(profile.patterns, name, &Finding::name);
  return found == profile.patterns.end() ? Finding{} : *found;
}

Hint hint_about(const WorkloadProfile& profile, const std::string& words) {
  const auto found = std::ranges::find_if(
      profile.hints, [&](const Hint& hint) { return contains(hint.text, words); });
  return found == profile.hints.end() ? Hint{} : *found;
}

// [1, 4, 32] from a picture of 32 x 32.
std::string image_tokens(Network& net) {
  const auto patches = net.conv(net.fresh_input({1, 3, 32, 32}), 3, 32, 16, 16);
  return net.op("Transpose", {net.op("Reshape", {patches, net.ints({1, 32, 4})})},
                {{"perm", Sizes{0, 2, 1}}});
}

std::string first_token(Network& net, const std::string& x) {
  return net.op("Gather", {x, net.integer(0)}, {{"axis", 1}});
}

std::string score(Network& net, const std::string& x, int width) {
  return net.op("Sigmoid", {net.linear(net.op("Relu", {net.linear(x, width, 16)}), 16, 1)});
}

TEST(Inspect, ScoringEveryItemForAUserIsARecommender) {
  Network net;
  net.output(net.linear(net.embed({8}, 6000, 32), 32, 9000));
  EXPECT_EQ(profile_of(net).classification.workload, Workload::Recsys);
}

TEST(Inspect, ShortConvolutionsCountInTheDepth) {
  const Structure structure =
      profile_of(tiny_config(R"("model_type": "lfm2", "full_attn_idxs": [1])")).structure;
  EXPECT_EQ(structure.architecture, "hybrid convolution decoder");
  EXPECT_EQ(structure.depth, 2);
}

TEST(Inspect, AWideSharedExpertIsNoVocabularyHead) {
  const auto profile = profile_of(read_file(source_path("examples/deepseek-v3.json")));
  EXPECT_EQ(std::ranges::count(profile.patterns, "vocabulary_head", &Finding::name), 1);
}

TEST(Inspect, TheEightBitHintPricesEveryMatrixThatIsRead) {
  // A layer's matrices have 8 x (8 + 4 + 4 + 8 + 3 x 16) weights, the head 8 x 10, and the
  // token's row of the table 8. Each saves a byte.
  EXPECT_EQ(hint_about(profile_of(tiny_config()), "at 8 bits").bytes, 2 * 8 * 72 + 80 + 8);
  EXPECT_EQ(
      hint_about(profile_of(tiny_config(R"("tie_word_embeddings": true)")), "at 8 bits").bytes,
      2 * 8 * 72 + 80 + 8);
  EXPECT_EQ(hint_about(profile_of(tiny_config(), {.weight_dtype = "int8"}), "at 8 bits").bytes, 0);
}

TEST(Inspect, ADecoderHasItsPartsAndItsShape) {
  const WorkloadProfile profile = profile_of(tiny_decoder(9, 1));
  EXPECT_EQ(profile.classification.workload, Workload::Llm);
  const Finding attention = finding_of(profile, "attention");
  EXPECT_EQ(attention.matches.size(), 2U);
  using Figure = std::pair<const std::string, std::int64_t>;
  EXPECT_THAT(
      attention.attributes,
      testing::IsSupersetOf({Figure{"heads", 4}, Figure{"kv_heads", 2}, Figure{"head_size", 8},
                             Figure{"causal", 1}, Figure{"cross", 0}}));
  // 2 heads x 8 x (K and V) x 4 bytes for each position.
  EXPECT_THAT(finding_of(profile, "kv_cache").attributes,
              ElementsAre(Figure{"read_bytes", 9 * 128}, Figure{"write_bytes", 128}));
  for (const char* name : {"rope", "gated_mlp"})
    EXPECT_EQ(finding_of(profile, name).matches.size(), 2U) << name;
  EXPECT_EQ(profile.structure.architecture, "decoder-only");
  EXPECT_EQ(profile.structure.depth, 2);
  EXPECT_EQ(profile.structure.width, 32);
  ASSERT_EQ(profile.structure.outline.size(), 3U);
  EXPECT_EQ(profile.structure.outline[1].parts, "attention, gated MLP");
  EXPECT_TRUE(std::ranges::is_sorted(profile.patterns, std::greater(), &Finding::confidence));
}

TEST(Inspect, ThePhaseFollowsFromTheLengths) {
  EXPECT_EQ(profile_of(tiny_decoder(0, 4)).phase, Phase::Prefill);
  EXPECT_EQ(profile_of(tiny_decoder(9, 1)).phase, Phase::Decode);
  EXPECT_EQ(profile_of(tiny_decoder(9, 4)).phase, Phase::ChunkedPrefill);
  EXPECT_EQ(profile_of(tiny_config(), {.input_tokens = {4}}).phase, Phase::Prefill);
  EXPECT_EQ(profile_of(tiny_config(), {.cached_tokens = {9}}).phase, Phase::Decode);
  EXPECT_EQ(profile_of(tiny_config(), {.cached_tokens = {9, 0}, .input_tokens = {1, 4}}).phase,
            Phase::Mixed);
}

TEST(Inspect, AnEncoderIsALanguageModelWithNoPhase) {
  Network net;
  net.output(net.layer(net.embed({1, 4}, 100, 32), {}));
  const WorkloadProfile profile = profile_of(net);
  EXPECT_EQ(profile.classification.workload, Workload::Llm);
  EXPECT_EQ(profile.structure.architecture, "encoder-only");
  EXPECT_FALSE(profile.phase.has_value());
}

TEST(Inspect, TheSameLayersOnPatchesAreVisionAndOnASeriesUnknown) {
  Network vit;
  vit.output(vit.layer(image_tokens(vit), {}));
  EXPECT_EQ(profile_of(vit).classification.workload, Workload::Vision);
  EXPECT_EQ(finding_of(profile_of(vit), "patch_embedding").attributes.at("patch_size"), 16);

  Network series;
  series.output(series.layer(series.linear(series.fresh_input({1, 4, 7}), 7, 32), {}));
  const WorkloadProfile profile = profile_of(series);
  EXPECT_EQ(profile.classification.workload, Workload::Unknown);
  EXPECT_LE(profile.classification.confidence, 0.8);
  EXPECT_EQ(finding_of(profile, "attention").matches.size(), 1U);
}

TEST(Inspect, TellsShortcutsFromBranches) {
  Network net;
  const auto stem = net.op("Relu", {net.conv(net.fresh_input({1, 3, 16, 16}), 3, 8)});
  const auto block = net.op("Add", {net.conv(net.conv(stem, 8, 8), 8, 8), stem});
  const auto wide =
      net.op("Concat", {net.conv(block, 8, 4, 1), net.conv(block, 8, 4), net.conv(block, 8, 4, 5)},
             {{"axis", 1}});
  net.output(net.op("GlobalAveragePool", {wide}));
  const WorkloadProfile profile = profile_of(net);
  EXPECT_EQ(profile.classification.workload, Workload::Vision);
  EXPECT_EQ(profile.structure.architecture, "CNN");
  EXPECT_EQ(profile.structure.depth, 4);
  EXPECT_EQ(finding_of(profile, "residual").matches.size(), 1U);
  EXPECT_EQ(finding_of(profile, "parallel_branches").attributes.at("branches"), 3);
  EXPECT_EQ(finding_of(profile, "pooling").matches.size(), 1U);
}

TEST(Inspect, AWeakImageTowerStillMakesItMultimodal) {
  Network net;
  auto text = net.embed({1, 4}, 30522, 32);
  for (int i = 0; i < 4; ++i) text = net.layer(text, {});
  const auto image = net.op("Transpose", {first_token(net, image_tokens(net))});
  net.output(net.op("MatMul", {first_token(net, text), image}));
  const WorkloadProfile profile = profile_of(net);
  EXPECT_EQ(profile.classification.workload, Workload::Multimodal);
  EXPECT_EQ(profile.structure.architecture, "two-tower");
  EXPECT_THAT(finding_of(profile, "fusion").evidence, Contains(HasSubstr("similarity product")));
  // The image tower is the lighter one: 4 patches of 768 values, projected to 32.
  EXPECT_EQ(hint_about(profile, "side by side").flops, 2 * 4 * 768 * 32);
}

TEST(Inspect, AClassLabelIsNotText) {
  Network net;
  net.output(net.layer(net.op("Add", {image_tokens(net), net.embed({1}, 1000, 32)}), {}));
  EXPECT_EQ(profile_of(net).classification.workload, Workload::Vision);
}

TEST(Inspect, AttentionInsideARecommenderDoesNotMakeItALanguageModel) {
  Network net;
  const auto history = net.op("Flatten", {net.layer(net.embed({1, 4}, 30522, 32), {})});
  net.output(score(net, net.op("Concat", {history, net.embed({1}, 500, 8)}, {{"axis", 1}}), 136));
  const WorkloadProfile profile = profile_of(net);
  EXPECT_EQ(profile.classification.workload, Workload::Recsys);
  EXPECT_EQ(finding_of(profile, "attention").matches.size(), 1U);
  EXPECT_EQ(finding_of(profile, "mlp_tower").attributes.at("layers"), 2);
}

TEST(Inspect, FindsBagsAndTheirInteraction) {
  Network net;
  const auto bag =
      net.op("ReduceSum", {net.embed({2, 5}, 900, 8), net.ints({1})}, {{"keepdims", 0}});
  net.output(score(net, net.op("Mul", {bag, net.embed({2}, 700, 8)}), 8));
  const WorkloadProfile profile = profile_of(net);
  EXPECT_EQ(profile.classification.workload, Workload::Recsys);
  for (const char* name : {"embedding_bag", "embedding_lookup", "feature_interaction"}) {
    EXPECT_EQ(finding_of(profile, name).matches.size(), 1U) << name;
  }
  EXPECT_EQ(hint_about(profile, "host memory").bytes, (900 + 700) * 8 * 4);
}

TEST(Inspect, FindsExpertsStackedOrRoutedByHand) {
  EXPECT_EQ(finding_of(profile_of(tiny_mixtral()), "experts").attributes.at("experts"), 4);
  Network net;
  const auto x = net.linear(net.fresh_input({4, 32}), 32, 32);
  const auto weights =
      net.node("TopK", {net.op("Softmax", {net.linear(x, 32, 3)}), net.ints({1})}, {"w", "chosen"});
  net.output(net.op("Mul", {weights, net.op("Sum", {net.mlp(x, 32, 64), net.mlp(x, 32, 64),
                                                    net.mlp(x, 32, 64)})}));
  EXPECT_EQ(finding_of(profile_of(net), "experts").attributes.at("experts"), 3);
}

TEST(Inspect, AGraphWithNothingToRecogniseIsUnknownAndNoError) {
  Network net;
  net.output(net.op("custom:Mystery", {net.fresh_input({2, 2})}));
  const Inspection inspection = inspect(parse_model(net.model(), "test.onnx"));
  EXPECT_EQ(inspection.profile.classification.workload, Workload::Unknown);
  EXPECT_THAT(render(inspection, OutputFormat::Table), HasSubstr("unknown"));
}

TEST(Inspect, PricesFusionAsTheTrafficOfTheScores) {
  Network net;
  const auto scores = net.op("MatMul", {net.fresh_input({3, 8}), net.fresh_input({8, 5})});
  net.output(net.op("MatMul", {net.op("Softmax", {scores}), net.fresh_input({5, 6})}));
  const WorkloadProfile profile = profile_of(net);
  // 15 scores of 4 bytes are written and read, before the softmax and after it.
  EXPECT_EQ(hint_about(profile, "attention").sentence(),
            "check that the runtime fuses 1 attention block, as these figures assume: node by "
            "node, they move 240 B more");
  EXPECT_FALSE(hint_about(profile, "attention").saves);
  EXPECT_LT(finding_of(profile, "attention").confidence,
            finding_of(profile_of(tiny_decoder(0, 4)), "attention").confidence);
}

TEST(Evidence, CluesRemoveDoubtAndObjectionsRemoveTrust) {
  Evidence evidence;
  evidence.add(0.5, "one").add_if(true, 0.6, "two").add_if(false, 0.9, "three");
  EXPECT_DOUBLE_EQ(evidence.confidence(), 0.8);
  EXPECT_DOUBLE_EQ(evidence.object_if(true, 0.25, "four").confidence(), 0.6);
  EXPECT_THAT(evidence.clues(), ElementsAre("one", "two", "but four"));
  EXPECT_THROW(evidence.add(1.5, "too sure"), Error);
}

TEST(Patterns, ARegisteredOneHidesABuiltInOneUntilItIsRemoved) {
  register_pattern({"rope", {Op::RoPE}, [](NodeView) { return std::nullopt; }});
  EXPECT_TRUE(finding_of(profile_of(tiny_config()), "rope").matches.empty());
  unregister_pattern("rope");
  EXPECT_EQ(finding_of(profile_of(tiny_config()), "rope").matches.size(), 2U);
}

TEST(Patterns, TheExampleRunsAndIsInTheManual) {
  Network net;
  const auto x = net.conv(net.fresh_input({1, 3, 8, 8}), 3, 8);
  const auto squeezed = net.op("Relu", {net.conv(net.op("GlobalAveragePool", {x}), 8, 2, 1)});
  net.output(net.op("Mul", {x, net.op("Sigmoid", {net.conv(squeezed, 2, 8, 1)})}));
  const Sandbox sandbox;
  const Outcome outcome =
      run_program("example_custom_pattern", {sandbox.write("se.onnx", net.model())});
  EXPECT_THAT(outcome.out, testing::ContainsRegex("squeeze_excite +1 +0.90"));
  EXPECT_THAT(outcome.out, HasSubstr("avoids 4.00 KiB"));
  const std::string manual = read_file(source_path("docs/inspect.md"));
  EXPECT_THAT(manual, HasSubstr(read_file(source_path("examples/custom_pattern.cpp"))));
  for (const std::string& name : pattern_names()) EXPECT_THAT(manual, HasSubstr("`" + name + "`"));
}

TEST(Unroll, ChangesNoCount) {
  const Model model = load_model(source_path("examples/llama-4-maverick.json"),
                                 {.input_tokens = {9000}, .images = 2});
  const Graph flat = unroll(model.graph);
  EXPECT_EQ(cost(flat, model.step), cost(model.graph, model.step));
  EXPECT_EQ(storage(flat, model.step).total_bytes(),
            storage(model.graph, model.step).total_bytes());
}

TEST(InspectCommand, FitsOneScreenAndSumsItsModules) {
  const std::string config = source_path("examples/llama-4-maverick.json");
  const std::string screen =
      run_program("ridgeline", {"inspect", config, "--cached-tokens", "1k"}).out;
  EXPECT_THAT(screen, testing::StartsWith("llama-4-maverick: multimodal, decode\n"));
  EXPECT_LE(split(screen, '\n').size(), 40U);
  for (const auto line : split(screen, '\n')) EXPECT_LE(line.size(), 120U);

  const auto json = nlohmann::json::parse(
      run_program("ridgeline",
                  {"inspect", source_path("examples/llama-3.1-8b.json"), "--format", "json"})
          .out);
  EXPECT_EQ(json["schema"], "ridgeline.inspection/1");
  const auto& modules = json["structure"]["modules"];
  const auto mlp = std::find_if(modules.begin(), modules.end(), [](const auto& module) {
    return module["path"] == "model.layers.*.mlp";
  });
  ASSERT_NE(mlp, modules.end());
  EXPECT_EQ((*mlp)["count"], 32);
  EXPECT_EQ((*mlp)["parameters"], 32LL * 3 * 4096 * 14336);
}

TEST(InspectCommand, TheManualShowsRealOutput) {
  const Outcome outcome =
      run_program("ridgeline", {"inspect", source_path("examples/mixtral-8x7b.json"),
                                "--cached-tokens", "8k", "--batch-size", "4"});
  EXPECT_THAT(read_file(source_path("docs/inspect.md")),
              HasSubstr("```text\n" + outcome.out + "```"));
}

TEST(Inspect, AUNetsSkipIsFoundWithTheBytesThatItHolds) {
  Network net;
  const auto early = net.conv(net.fresh_input({1, 3, 16, 16}), 3, 8);
  const auto deep = net.conv(net.conv(early, 8, 16, 3, 2), 16, 16);
  const auto up =
      net.op("ConvTranspose", {deep, net.weight({16, 8, 2, 2})}, {{"strides", Sizes{2, 2}}});
  const auto joined = net.conv(net.op("Concat", {early, up}, {{"axis", 1}}), 16, 8);
  net.output(net.op("Add", {net.conv(joined, 8, 8), joined}));
  const WorkloadProfile profile = profile_of(net);
  EXPECT_EQ(finding_of(profile, "skip_connection").matches.size(), 1U);
  EXPECT_EQ(finding_of(profile, "skip_connection").hints.at(0).bytes, 8 * 16 * 16 * 4);
}

}  // namespace
}  // namespace ridgeline::test
