#include <gmock/gmock.h>

#include "ridgeline/core/json.hpp"
#include "support/models.hpp"
#include "support/program.hpp"

namespace ridgeline::test {
namespace {

TEST(Comparison, EachStepEqualsItsOwnAnalysis) {
  const std::string llama = source_path("examples/llama-3.1-8b.json");
  const std::string mixtral = source_path("examples/mixtral-8x7b.json");
  const Outcome all =
      run_program("ridgeline", {"analyze", llama, mixtral, "--device", "h100,l40s", "--sweep-batch",
                                "1", "8", "--sweep-context", "0", "4k", "--format", "json"});
  const auto analyses = Json::parse(all.out, "all")["analyses"].items();
  ASSERT_EQ(analyses.size(), 16);
  const Outcome one =
      run_program("ridgeline", {"analyze", mixtral, "--device", "l40s", "--batch-size", "8",
                                "--cached-tokens", "4k", "--format", "json"});
  EXPECT_EQ(analyses.back().dump(), Json::parse(one.out, "one").dump());
  EXPECT_EQ(run_program("ridgeline", {"analyze", llama, "--sweep-batch", "1", "--batch-size", "2"})
                .status,
            2);
}

}  // namespace
}  // namespace ridgeline::test
