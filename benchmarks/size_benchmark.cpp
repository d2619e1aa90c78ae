// One candidate, and whole searches over 64 GPUs.
#include <benchmark/benchmark.h>

#include "ridgeline/model/model.hpp"
#include "ridgeline/serving/size.hpp"

namespace ridgeline {
namespace {

void search_64_gpus(benchmark::State& state, const std::string& name) {
  const Graph graph = load_model(RIDGELINE_SOURCE_DIR "/examples/" + name + ".json").graph;
  const SizeRequest request{.devices = {find_device("h100")},
                            .requests = {4096, 512},
                            .gpus = 64,
                            .max_tpot_ms = 50,
                            .engine = "sglang"};
  Count candidates;
  for ([[maybe_unused]] const auto iteration : state) candidates += size(graph, request).evaluated;
  state.counters["candidates"] = {candidates.real(), benchmark::Counter::kIsRate};
}
BENCHMARK_CAPTURE(search_64_gpus, llama_70b, "llama-3.1-70b")->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(search_64_gpus, deepseek_v3, "deepseek-v3")->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace ridgeline
