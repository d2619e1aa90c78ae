#include <gmock/gmock.h>

#include "ridgeline/graph/cost.hpp"
#include "support/models.hpp"

namespace ridgeline::test {
namespace {

Step three_tokens_on(Parallelism parallelism) { return Step({{.input = 3}}, 0, parallelism); }

TEST(Sharding, TensorParallelismSplitsMatricesAndHeadsButNotNorms) {
  const Graph graph = graph_of(tiny_config());
  const Step one = three_tokens_on({});
  const Step two = three_tokens_on({.tensor = 2});
  EXPECT_EQ(2 * cost(graph, two).linear_flops, cost(graph, one).linear_flops);
  EXPECT_EQ(2 * cost(graph, two).attention_flops, cost(graph, one).attention_flops);
  constexpr int norms = 5 * 8;
  EXPECT_EQ(storage(graph, two).weight_bytes(), 2 * ((1352 - norms) / 2 + norms));
}

TEST(Sharding, KvHeadsAreReplicatedOnceEachDeviceHasOne) {
  const Graph graph = graph_of(tiny_config());
  EXPECT_EQ(storage(graph, three_tokens_on({})).kv_cache_bytes, 96);
  EXPECT_EQ(storage(graph, three_tokens_on({.tensor = 2})).kv_cache_bytes, 48);
  EXPECT_EQ(storage(graph, three_tokens_on({.tensor = 4})).kv_cache_bytes, 48);
}

TEST(Sharding, ALatentCacheIsWholeOnEveryDevice) {
  const Graph graph = load_model(source_path("examples/deepseek-v3.json")).graph;
  EXPECT_EQ(storage(graph, three_tokens_on({.tensor = 8})).kv_cache_bytes, 2 * 3 * 61 * (512 + 64));
}

TEST(Sharding, AllReducesAreFreeOnOneDevice) {
  const Graph graph = graph_of(tiny_config());
  EXPECT_EQ(cost(graph, three_tokens_on({})).link_bytes, 0);
  // One after the embedding and two per layer, each sending 2 * 3/4 of a stream of 48 bytes.
  EXPECT_EQ(cost(graph, three_tokens_on({.tensor = 4})).link_bytes, 5 * 72);
}

TEST(Sharding, ExpertParallelismSplitsOnlyTheExperts) {
  const Graph graph = graph_of(tiny_mixtral());
  const Step one = three_tokens_on({});
  const Step two = three_tokens_on({.expert = 2});
  constexpr int expert = 3 * 8 * 16;
  EXPECT_EQ(storage(graph, one).weight_bytes() - storage(graph, two).weight_bytes(),
            2 * 2 * 2 * expert);
  EXPECT_EQ(cost(graph, one).linear_flops - cost(graph, two).linear_flops, 2 * 3 * 2 * expert);
}

}  // namespace
}  // namespace ridgeline::test
