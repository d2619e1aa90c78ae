#include "ridgeline/report/graph_view.hpp"

#include <gmock/gmock.h>

#include "support/models.hpp"
#include "support/networks.hpp"

namespace ridgeline::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

GraphView view_of_network(const Network& net) {
  return view_of(inspect(parse_model(net.model(), "test.onnx")));
}

std::vector<std::vector<std::size_t>> edges_of_view(const GraphView& view) {
  std::vector<std::vector<std::size_t>> edges;
  for (const GraphView::Box& box : view.boxes) edges.push_back(box.from);
  return edges;
}

TEST(GraphView, EqualBranchesStaySideBySide) {
  Network net;
  const auto x = net.fresh_input({1, 4, 8, 8});
  std::vector<std::string> ends;
  for (int i = 0; i < 4; ++i) ends.push_back(net.op("Relu", {net.conv(x, 4, 4)}));
  net.output(net.op("Sum", ends));
  const GraphView view = view_of_network(net);
  EXPECT_THAT(view.repeats, IsEmpty());
  EXPECT_EQ(edges_of_view(view),
            (std::vector<std::vector<std::size_t>>{
                {}, {0}, {1}, {0}, {3}, {0}, {5}, {0}, {7}, {2, 4, 6, 8}, {9}}));
}

TEST(GraphView, BlocksInARowAreFoldedWithTheirShortcuts) {
  Network net;
  auto x = net.fresh_input({1, 4, 8, 8});
  for (int i = 0; i < 3; ++i) x = net.op("Add", {net.op("Identity", {net.conv(x, 4, 4)}), x});
  net.output(x);
  const GraphView view = view_of_network(net);
  EXPECT_THAT(view.repeats, ElementsAre(Repeat{1, 2, 3}));
  EXPECT_THAT(view.boxes[4].from, ElementsAre(2, 3));
}

TEST(GraphView, ASkipFromOneCopyKeepsThemApart) {
  Network net;
  const auto first = net.op("Relu", {net.conv(net.fresh_input({1, 4, 8, 8}), 4, 4)});
  net.output(net.op("Mul", {net.op("Relu", {net.conv(first, 4, 4)}), first}));
  EXPECT_THAT(view_of_network(net).repeats, IsEmpty());
}

TEST(GraphView, ABlockWithOtherEdgesStandsAlone) {
  Network net;
  const auto side = net.fresh_input({1, 4, 8, 8});
  auto x = net.fresh_input({1, 4, 8, 8});
  for (int i = 0; i < 4; ++i) x = net.op("Add", {net.conv(x, 4, 4), i == 0 ? side : x});
  net.output(x);
  EXPECT_THAT(view_of_network(net).repeats, ElementsAre(Repeat{4, 2, 3}));
}

TEST(GraphView, AConfigFoldsToOneLayer) {
  const GraphView view = view_of(inspect(load_model(source_path("examples/llama-3.1-8b.json"))));
  ASSERT_EQ(view.repeats.size(), 1);
  EXPECT_EQ(view.repeats[0].count, 32);
  // Before the layers are the ids and their embedding, and after them a norm, a head and its
  // result.
  EXPECT_EQ(view.boxes.size(), 32 * view.repeats[0].length + 5);
}

}  // namespace
}  // namespace ridgeline::test
