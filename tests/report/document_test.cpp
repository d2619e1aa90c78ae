#include <gmock/gmock.h>

#include "ridgeline/core/text.hpp"
#include "ridgeline/report/document.hpp"

namespace ridgeline::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

Section awkward_section(const std::string& text) {
  return {.columns = {{"Name"}, {"N", true}}, .rows = {{text, "-1"}}};
}

TEST(Document, NamesThatDifferAreNotShortenedAlike) {
  const std::string side(60, 'x');
  const std::string text = to_text(
      {{.columns = {{"Name"}, {"Other"}},
        .rows = {{side + "1" + side.substr(30), side}, {side + "2" + side.substr(30), side}}}});
  EXPECT_NE(text.find("x1x"), std::string::npos);
}

TEST(Document, AlignsByCharactersAndNotBytes) {
  EXPECT_EQ(to_text({awkward_section("ééééé")}), "Name    N\n---------\nééééé  -1\n");
}

TEST(Document, KeepsBothEndsOfALongNameWithin120Columns) {
  Section section = awkward_section("first" + std::string(300, 'x') + "last");
  section.title = std::string(300, 't');
  section.lines = {replace_all(std::string(60, 'w'), "w", "word ")};
  const std::string text = to_text({section});
  for (const auto line : split(text, '\n')) EXPECT_LE(line.size(), 120) << line;
  EXPECT_THAT(text, AllOf(HasSubstr("firstx"), HasSubstr("x...x"), HasSubstr("xlast  -1")));
}

TEST(Document, HasEscapeCodesOnlyForColour) {
  EXPECT_THAT(to_text({awkward_section("\x1b[2J")}), Not(HasSubstr("\x1b")));
  EXPECT_THAT(to_text({awkward_section("a")}, true), StartsWith("\x1b[1mName"));
}

TEST(Document, CsvQuotesFieldsAndDisarmsFormulas) {
  EXPECT_EQ(to_csv(awkward_section("a,\"b\"")), "Name,N\n\"a,\"\"b\"\"\",-1\n");
  EXPECT_EQ(to_csv(awkward_section("=1+1")), "Name,N\n'=1+1,-1\n");
  EXPECT_EQ(to_csv(awkward_section("a;=1")), "Name,N\na;'=1,-1\n");
}

TEST(Document, MarkdownEscapesMarkupButNotRowNames) {
  EXPECT_EQ(to_markdown({awkward_section("QKV_Proj | _a_ <b>")}),
            "| Name | N |\n|---|--:|\n| QKV_Proj \\| \\_a\\_ \\<b\\> | -1 |\n");
}

TEST(Document, HtmlEscapesEveryText) {
  Section section = awkward_section("<i>&");
  section.title = "<i>";
  section.lines = {"<i>"};
  EXPECT_THAT(to_html({section}),
              AllOf(Not(HasSubstr("<i>")), HasSubstr("<td>&lt;i&gt;&amp;</td>")));
}

TEST(Document, AnExtensionPicksTheFormat) {
  EXPECT_EQ(output_format_of("a.MD"), OutputFormat::Markdown);
  EXPECT_EQ(output_format_of("a.csv"), OutputFormat::Csv);
  EXPECT_EQ(output_format_of("a.json.txt"), OutputFormat::Table);
}

}  // namespace
}  // namespace ridgeline::test
