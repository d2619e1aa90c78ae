#include <gmock/gmock.h>

#include "ridgeline/graph/step.hpp"
#include "support/models.hpp"
#include "support/refusal.hpp"

namespace ridgeline::test {
namespace {

using testing::StartsWith;

using Counts = std::vector<Count>;

TEST(Step, DefaultsToOneNewToken) {
  const Step step(make_groups({}, {}, 0));
  EXPECT_EQ(step[Symbol::Tokens], 1);
  EXPECT_EQ(step[Symbol::Starts], 1);
}

TEST(Step, BroadcastsASingleValueAndRepeatsTheLists) {
  const Step step(make_groups(Counts{0, 100}, Counts{5}, 6));
  EXPECT_EQ(step[Symbol::Sequences], 6);
  EXPECT_EQ(step[Symbol::Tokens], 30);
  EXPECT_EQ(step[Symbol::Starts], 3);
}

TEST(Step, RefusesListsThatDoNotPair) {
  EXPECT_THAT(refusal([] { make_groups(Counts{1, 2}, Counts{1, 2, 3}, 0); }),
              StartsWith("--cached-tokens has 2 entries but --input-tokens has 3"));
  EXPECT_EQ(refusal([] { make_groups(Counts{1, 2}, {}, 3); }),
            "--batch-size 3 is not a multiple of the 2 sequences listed | use 4");
}

TEST(Step, DealsWholeUnitsToDevices) {
  const Step step({{}}, 0, {.tensor = 4, .expert = 2});
  EXPECT_EQ(step[Dim::sharded(8, 16)], 2 * 16);
  EXPECT_EQ(step[Dim::sharded(6, 16)], 2 * 16);  // The fullest device.
  EXPECT_EQ(step[Dim::sharded(2, 16)], 16);      // Replicated.
  EXPECT_EQ(step[Dim::sharded(8, 1, Shard::Expert)], 4);
  EXPECT_EQ(step[Dim(8)], 8);
}

}  // namespace
}  // namespace ridgeline::test
