#include "ridgeline/serving/client_runs.hpp"

#include <gmock/gmock.h>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/json.hpp"
#include "support/models.hpp"
#include "support/program.hpp"
#include "support/refusal.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::test {
namespace {

std::vector<ClientRun> client_runs(const std::string& content) {
  std::vector<std::string> warnings;
  return read_client_runs(content, "result", warnings);
}

// 100 requests of 1,000 and 101 tokens in 50 s, each of which takes 2.1 s.
std::string saved_run(const std::string& more) {
  return R"({"completed": 100, "duration": 50, "total_input_tokens": 100000,)"
         R"( "total_output_tokens": 10100, "mean_ttft_ms": 100, "mean_tpot_ms": 20, )" +
         more + "}\n";
}

const std::string sglang_report = R"(Starting main benchmark run...
====== Serving Benchmark Result ======
Backend:                    sglang
Traffic request rate:       inf
Max request concurrency:    8
Successful requests:        80
Benchmark duration (s):     21.50
Total input tokens:         80000
Total generated tokens:     8080
Total generated tokens (retokenized): 7000
Mean E2E Latency (ms):      2150.00
Mean TTFT (ms):             250.00
)";

TEST(ClientRuns, TellsOpenLoadsFromClosedOnes) {
  const auto runs = client_runs(saved_run(R"("request_rate": 2, "max_concurrency": 64)") +
                                saved_run(R"("request_rate": 9, "max_concurrency": 5)") +
                                saved_run(R"("request_rate": "inf", "max_concurrency": null)") +
                                saved_run(R"("request_rate": 2, "burstiness": 0.5)"));
  ASSERT_EQ(runs.size(), 4);
  EXPECT_EQ(runs[0].traffic.requests_per_s, 2);
  EXPECT_EQ(describe(*runs[0].traffic.output_tokens), "101");
  EXPECT_EQ(runs[1].traffic.concurrency, Count(5));
  EXPECT_EQ(runs[2].traffic.concurrency, Count(100));
  EXPECT_EQ(runs[3].traffic.burstiness, 0.5);
}

TEST(ClientRuns, SglangDrawsUpToTheLength) {
  const auto runs = client_runs(saved_run(
      R"("request_rate": Infinity, "dataset_name": "random", "random_range_ratio": 0.25)"));
  EXPECT_EQ(describe(*runs[0].traffic.prompt_tokens), "400..1600");
}

TEST(ClientRuns, ReadsConsoleReports) {
  const auto runs = client_runs(sglang_report + sglang_report);
  ASSERT_EQ(runs.size(), 2);
  EXPECT_EQ(runs[1].engine, "sglang");
  EXPECT_EQ(runs[1].traffic.concurrency, Count(8));
  EXPECT_EQ(runs[1].mean_gap_ms, 19);
}

TEST(ClientRuns, GuideLlmsTpotIsItsInterTokenLatency) {
  const std::string totals = R"("request_totals": {"successful": 50, "errored": 0})";
  const std::string metrics = R"(
    "prompt_token_count": {"successful": {"mean": 500, "std_dev": 57.7}},
    "output_token_count": {"successful": {"mean": 10, "std_dev": 0}},
    "time_to_first_token_ms": {"successful": {"mean": 110, "median": 100}},
    "time_per_output_token_ms": {"successful": {"mean": 20}},
    "inter_token_latency_ms": {"successful": {"mean": 10}})";
  const auto runs = client_runs(
      R"({"benchmarks": [{"args": {"strategy": {"type_": "throughput"}}},)"
      R"({"args": {"strategy": {"type_": "constant", "rate": 3}}, )" +
      totals + R"(, "metrics": {)" + metrics +
      R"(}}, {"config": {"strategy": {"type_": "concurrent", "streams": 4}}, "metrics": {)" +
      totals + "," + metrics + "}}]}");
  ASSERT_EQ(runs.size(), 2);
  EXPECT_EQ(runs[0].traffic.arrivals, Arrivals::Constant);
  EXPECT_EQ(describe(*runs[0].traffic.prompt_tokens), "400..600");
  EXPECT_EQ(runs[1].traffic.concurrency, Count(4));
  EXPECT_EQ(runs[1].mean_gap_ms, 10);
  EXPECT_FALSE(runs[1].mean_tpot_ms);
}

TEST(ClientRuns, RefusesWhatTheFitDoesNotModel) {
  for (const auto& [more, cause] : {std::pair(R"("num_prompts": 150)", "50 of 150 requests failed"),
                                    {R"("accept_length": 2.5)", "speculative"},
                                    {R"("ramp_up_strategy": "linear")", "rate that changes"},
                                    {R"("request_rate": 1, "start_times": [1])", "not as long"}}) {
    const std::string content = saved_run(more);
    EXPECT_THAT(refusal([&] { client_runs(content); }), testing::HasSubstr(cause));
  }
  EXPECT_THAT(refusal([] { client_runs("{}"); }), testing::HasSubstr("is not the result of"));
}

Json after_fitting(const std::string& result, std::vector<std::string> command) {
  const Sandbox box;
  const std::string model = source_path("examples/llama-3.1-8b.json");
  const Outcome fit =
      run_program("ridgeline", {"fit", box.write("result", result), "--model", model, "--device",
                                "h100", "-o", box.path("own.json")});
  EXPECT_EQ(fit.status, 0) << fit.err;
  command.insert(command.end(), {model, "--device", "h100", "--coefficients", box.path("own.json"),
                                 "--format", "json"});
  return Json::parse(run_program("ridgeline", command).out, "output");
}

TEST(FitServer, LearnsWhatAPromptsTokenCostsFromSingleRequests) {
  // A server that takes 40 ms, and 0.06 more for each token of a prompt, and then 15 ms a token.
  const Json run = after_fitting(
      R"({"completed": 3, "duration": 3, "request_rate": 1, "total_input_tokens": 9000,
          "total_output_tokens": 9, "mean_ttft_ms": 220, "mean_tpot_ms": 15,
          "start_times": [71, 72, 73], "input_lens": [1000, 3000, 5000], "output_lens": [3, 3, 3],
          "ttfts": [0.1, 0.22, 0.34], "itls": [[0.015, 0.015], [0.03], [0.015, 0.015]]})",
      {"simulate", "--concurrency", "1", "--requests", "20", "--prompt-tokens", "2000",
       "--output-tokens", "3"});
  EXPECT_NEAR(run["ttft_ms"]["mean"].number(), 160, 12);
  EXPECT_NEAR(run["tpot_ms"]["mean"].number(), 15, 0.75);
}

// One H100 takes about 60 ms a token at this load, but only with a queue that grows for minutes.
TEST(FitServer, RefusesALayoutThatCouldNotHaveKeptUp) {
  const Sandbox box;
  const std::string result = box.write(
      "result", R"({"completed": 2000, "duration": 51, "request_rate": 40, "mean_ttft_ms": 90,
                    "total_input_tokens": 8000000, "total_output_tokens": 512000, "mean_tpot_ms": 60})");
  const Outcome fit = run_program(
      "ridgeline",
      {"fit", result, "--model", source_path("examples/llama-3.1-8b.json"), "--device", "h100"});
  EXPECT_EQ(fit.status, 1);
  EXPECT_THAT(fit.err, testing::HasSubstr("the GPUs and the TP"));
}

TEST(FitServer, SizeGivesAClosedLoopBack) {
  const Json sizing = after_fitting(
      sglang_report, {"size", "--engine", "sglang", "--count", "1", "--tp", "1", "--batch-size",
                      "8", "--prompt-tokens", "1000", "--output-tokens", "101"});
  EXPECT_NEAR(sizing["candidates"].items().at(0)["total_ms"].number(), 2150, 215);
}

}  // namespace
}  // namespace ridgeline::test
