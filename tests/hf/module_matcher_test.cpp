#include <gmock/gmock.h>

#include "ridgeline/hf/module_matcher.hpp"
#include "support/refusal.hpp"

namespace ridgeline::test {
namespace {

using testing::HasSubstr;

bool pattern_matches(const std::string& pattern, const std::string& module) {
  return hf::ModuleMatcher({pattern}).matches(module);
}

TEST(ModuleMatcher, ALiteralMatchesWholeParts) {
  EXPECT_TRUE(pattern_matches("model.layers.1", "model.layers.1.mlp.up_proj"));
  EXPECT_TRUE(pattern_matches("up_proj", "model.layers.1.mlp.up_proj"));
  EXPECT_FALSE(pattern_matches("model.layers.1", "model.layers.10.mlp.up_proj"));
  EXPECT_FALSE(pattern_matches("mlp.gate", "model.layers.1.mlp.gate_proj"));
}

TEST(ModuleMatcher, LooksPastWrappersButNotIntoTowers) {
  EXPECT_TRUE(pattern_matches("language_model.model.layers.0.mlp", "model.layers.0.mlp.up_proj"));
  EXPECT_FALSE(pattern_matches("model.layers.0.mlp", "vision_model.model.layers.0.mlp.fc1"));
}

TEST(ModuleMatcher, ReadsGlobsAndRegularExpressions) {
  EXPECT_TRUE(pattern_matches("model.layers.*.self_attn", "model.layers.3.self_attn.q_proj"));
  EXPECT_TRUE(pattern_matches(R"(re:model\.layers\.[0-3]\..*proj$)", "model.layers.3.mlp.up_proj"));
  EXPECT_FALSE(pattern_matches("re:.*gate$", "model.layers.3.mlp.gate_proj"));
  EXPECT_THAT(refusal([] { pattern_matches("re:(", "a"); }), HasSubstr("cannot be read"));
}

}  // namespace
}  // namespace ridgeline::test
