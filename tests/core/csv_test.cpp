#include "ridgeline/core/csv.hpp"

#include <gmock/gmock.h>

namespace ridgeline::test {
namespace {

TEST(Csv, ReadsWhatSpreadsheetsWrite) {
  for (const char* content : {"name,time\n\"a \"\"b\"\"\",1.5\n",
                              "\xEF\xBB\xBFName;Time\r\n\r\n\"a \"\"b\"\"\";1.5\r\n;\r\n",
                              "NAME\tTIME\n\"a \"\"b\"\"\"\t1.5"}) {
    const Csv csv(content, "t.csv");
    ASSERT_EQ(csv.size(), 1) << content;
    EXPECT_EQ(csv.text(0, "name"), "a \"b\"");
    EXPECT_EQ(csv.number(0, "time"), 1.5);
  }
}

TEST(Csv, NamesTheLineAndColumnOfABadNumber) {
  const Csv csv("time\n1\n\nsoon\n", "t.csv");
  EXPECT_THAT([&] { csv.number(1, "time"); },
              testing::ThrowsMessage<Error>(
                  testing::AllOf(testing::HasSubstr("t.csv, line 4"), testing::HasSubstr("time"))));
}

}  // namespace
}  // namespace ridgeline::test
