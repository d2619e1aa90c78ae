#include "ridgeline/graph/repeats.hpp"

#include <gmock/gmock.h>

namespace ridgeline {
namespace {

// "abab" gives "2(ab)".
std::string fold_letters(const std::string& letters, const std::vector<bool>& may_start = {}) {
  const std::vector<std::uint64_t> items(letters.begin(), letters.end());
  std::string text;
  for (const auto& [begin, length, count] : find_repeats(items, may_start)) {
    const std::string block = letters.substr(begin, length);
    text += count == 1 ? block : std::to_string(count) + "(" + block + ")";
  }
  return text;
}

TEST(Repeats, TakeTheShortestBlockThatReachesFurthest) {
  EXPECT_EQ(fold_letters(""), "");
  EXPECT_EQ(fold_letters("abc"), "abc");
  EXPECT_EQ(fold_letters("aaaa"), "4(a)");
  EXPECT_EQ(fold_letters("xabababay"), "x3(ab)ay");
  EXPECT_EQ(fold_letters("aabaabcc"), "2(aab)2(c)");
}

TEST(Repeats, BeginOnlyWhereTheyMay) {
  EXPECT_EQ(fold_letters("babab", {false, true, false, true, false}), "b2(ab)");
}

}  // namespace
}  // namespace ridgeline
