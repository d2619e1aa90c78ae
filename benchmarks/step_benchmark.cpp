// What a search over batches pays for each candidate, and what it pays once.
#include <benchmark/benchmark.h>

#include "ridgeline/core/file.hpp"
#include "ridgeline/graph/cost.hpp"
#include "ridgeline/model/analyze.hpp"

namespace ridgeline {
namespace {

constexpr const char* llama_70b = RIDGELINE_SOURCE_DIR "/examples/llama-3.1-70b.json";
constexpr const char* deepseek_v3 = RIDGELINE_SOURCE_DIR "/examples/deepseek-v3.json";

// Each iteration makes a step with another batch size and context, and costs every layer.
void recost_step(benchmark::State& state, const char* config) {
  const Graph graph = load_model(config).graph;
  std::int64_t i = 0;
  for ([[maybe_unused]] const auto iteration : state) {
    const Step step({{.count = 1 + i % 256, .cached = 1 + i % 8191, .input = 1}});
    benchmark::DoNotOptimize(cost(graph, step));
    ++i;
  }
}
BENCHMARK_CAPTURE(recost_step, llama_70b, llama_70b);
BENCHMARK_CAPTURE(recost_step, deepseek_v3, deepseek_v3);

void parse_and_analyze(benchmark::State& state, const char* config) {
  const std::string text = read_file(config);
  for ([[maybe_unused]] const auto iteration : state) {
    benchmark::DoNotOptimize(analyze(parse_model(text, config)));
  }
}
BENCHMARK_CAPTURE(parse_and_analyze, llama_70b, llama_70b);

}  // namespace
}  // namespace ridgeline
