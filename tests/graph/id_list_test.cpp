#include "ridgeline/graph/id_list.hpp"

#include <gtest/gtest.h>

#include <random>

namespace ridgeline::test {
namespace {

TEST(IdList, BehavesAsAVectorAcrossItsLocalCapacity) {
  std::mt19937 random(1);
  IdList list;
  std::vector<std::uint32_t> expected;
  for (std::uint32_t step = 0; step < 500; ++step) {
    const auto at = static_cast<std::ptrdiff_t>(random() % (expected.size() + 1));
    if (random() % 8 == 0) {
      list.truncate(static_cast<std::size_t>(at));
      expected.resize(static_cast<std::size_t>(at));
    } else {
      list.insert(list.begin() + at, step);
      expected.insert(expected.begin() + at, step);
    }
    IdList copy = list;
    list = std::move(copy);
    ASSERT_EQ(std::vector<std::uint32_t>(list), expected);
  }
  EXPECT_THROW(list[list.size()], std::out_of_range);
}

}  // namespace
}  // namespace ridgeline::test
