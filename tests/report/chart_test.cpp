#include "ridgeline/report/chart.hpp"

#include <gmock/gmock.h>

namespace ridgeline::test {
namespace {

using testing::HasSubstr;
using testing::Not;

TEST(Chart, NamesStayText) {
  const std::string name = "<b x=\"&";
  for (const std::string& svg :
       {to_svg(Scatter{name, name, false, {{1, 2, name, name, name, 3, false, name}}}),
        to_svg(std::vector<Bar>{{name, {{0, 1, name, name}}, name}})}) {
    EXPECT_THAT(svg, HasSubstr("&lt;b x=&quot;&amp;"));
    EXPECT_THAT(svg, Not(HasSubstr("<b")));
  }
}

TEST(Chart, ALabelWithNoRoomIsLeftOut) {
  Scatter chart{"x", "y", true, {{0.1, 0.1}, {1000, 1000}}};
  for (int i = 0; i < 40; ++i)
    chart.points.push_back({.x = 10, .y = 10, .label = "label" + std::to_string(i)});
  const std::string svg = to_svg(chart);
  EXPECT_THAT(svg, HasSubstr("label5"));
  EXPECT_THAT(svg, Not(HasSubstr("label39")));
}

TEST(Chart, NothingToDrawGivesNothing) {
  EXPECT_EQ(to_svg(Scatter{"x", "y"}), "");
  EXPECT_EQ(to_svg(std::vector<Bar>{{"idle", {{0, 0}}}}), "");
}

}  // namespace
}  // namespace ridgeline::test
