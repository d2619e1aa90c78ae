#include <gmock/gmock.h>

#include "ridgeline/core/file.hpp"
#include "ridgeline/core/json.hpp"
#include "ridgeline/core/text.hpp"
#include "ridgeline/report/analysis.hpp"
#include "support/models.hpp"

namespace ridgeline::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

// The step whose rows graph/cost_test.cpp counts by hand.
std::string tiny_report(OutputFormat format) {
  const Model model =
      parse_model(tiny_config(), "tiny", {.cached_tokens = {3}, .input_tokens = {2}});
  return render(analyze(model, {.device = toy_device()}), format);
}

std::string golden(const std::string& name) {
  return read_file(source_path("tests/report/golden/" + name));
}

TEST(Report, TableIsGolden) { EXPECT_EQ(tiny_report(OutputFormat::Table), golden("tiny.txt")); }

TEST(Report, MarkdownIsGolden) {
  EXPECT_EQ(tiny_report(OutputFormat::Markdown), golden("tiny.md"));
}

TEST(Report, Llama4WithAnImageIsGoldenAndFits120Columns) {
  const Model model =
      load_model(source_path("examples/llama-4-maverick.json"),
                 {.cached_tokens = {0, 32768}, .input_tokens = {1024, 1}, .images = 1});
  const std::string table =
      render(analyze(model, {.device = find_device("h100-sxm")}), OutputFormat::Table);
  EXPECT_EQ(table, golden("llama-4-maverick.txt"));
  for (const auto line : split(table, '\n')) EXPECT_LE(line.size(), 120) << line;
}

TEST(Report, CsvHoldsExactCounts) {
  EXPECT_THAT(tiny_report(OutputFormat::Csv),
              AllOf(StartsWith("name,op,detail,count,flops,weight_bytes,input_bytes,output_bytes,"
                               "intensity,floor_ms,time_ms,bound,share\n"),
                    HasSubstr("\nFfn - GateUp_Proj,Linear,fp16,2,1024,512,32,128,"),
                    HasSubstr("\nTotal,")));
}

TEST(Report, JsonHasItsKeysAndRowsThatAddUp) {
  const Json json = Json::parse(tiny_report(OutputFormat::Json), "report");
  EXPECT_EQ(json["schema"].text(), "ridgeline.analysis/1");
  EXPECT_EQ(json["model"]["text_parameters"].count(), 1352);
  EXPECT_EQ(json["totals"]["linear_flops"].count(), 4768);
  EXPECT_EQ(json["storage"]["total_bytes"].count(), 3088);
  EXPECT_EQ(json["layers"].items()[2]["bound"].text(), "compute");
  EXPECT_TRUE(json["device"]["fits"].flag());
  EXPECT_EQ(json["warnings"].dump(), "[]");
  for (const char* key : {"flops", "weight_bytes", "input_bytes", "output_bytes"}) {
    Count sum;
    for (const Json& row : json["layers"].items()) sum += row[key].count(0) * row["count"].count();
    EXPECT_EQ(json["totals"][key].count(), sum) << key;
  }
}

TEST(Report, JsonKeepsCountsThatADoubleWouldRound) {
  Analysis analysis = analysis_of(tiny_config());
  analysis.totals.flops = (1LL << 53) + 1;
  EXPECT_THAT(to_json(analysis), HasSubstr("9007199254740993"));
}

TEST(Report, APageCarriesTheAssumptionAndTheWarnings) {
  const Analysis analysis = analysis_of(tiny_config(), {.as_family = "mistral"});
  EXPECT_THAT(render(analysis, OutputFormat::Markdown),
              AllOf(HasSubstr("mistral (assumed)"), HasSubstr("## Warnings")));
  EXPECT_THAT(render(analysis, OutputFormat::Html), HasSubstr("<h2>Warnings</h2>"));
}

}  // namespace
}  // namespace ridgeline::test
