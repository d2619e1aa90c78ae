#include <gmock/gmock.h>

#include "support/onnx_writer.hpp"

namespace ridgeline::test {
namespace {

using testing::ElementsAre;
using testing::Field;

// Equal blocks of a product and a softmax, and then a narrower product.
OnnxGraph stack_of(int blocks) {
  OnnxGraph g;
  std::string x = g.input("x", {1, 8});
  for (int i = 0; i < blocks; ++i) x = g.op("Softmax", {g.op("MatMul", {x, g.weight({8, 8})})});
  g.output(g.op("MatMul", {g.op("Flatten", {x}), g.weight({8, 2})}));
  return g;
}

TEST(OnnxRows, RepeatedBlocksFoldAndRememberTheirNodes) {
  const Analysis analysis = stack_of(3).analysis();
  ASSERT_THAT(analysis.rows,
              ElementsAre(Field(&Row::count, 3), Field(&Row::count, 3), Field(&Row::count, 1)));
  Names products;
  for (const auto source : analysis.rows[0].sources)
    products.push_back(analysis.sources[source].name);
  EXPECT_THAT(products, ElementsAre("t1", "t4", "t7"));
  Cost sum;
  for (const Row& row : analysis.rows) sum.add(row.cost, row.count);
  EXPECT_EQ(sum, analysis.totals);
}

TEST(OnnxRows, SourceNodesAreListedOneByOne) {
  const Analysis analysis = stack_of(2).analysis({.source_nodes = true});
  Names types;
  for (const Row& row : analysis.rows) types.push_back(row.detail);
  EXPECT_THAT(types, ElementsAre("MatMul", "Softmax", "MatMul", "Softmax", "Flatten", "MatMul"));
  EXPECT_EQ(analysis.rows.at(4).cost, Cost{});
  EXPECT_EQ(analysis.totals.matmul_flops, 2 * (64 + 64 + 16));
}

TEST(OnnxRows, PeakActivationsFollowLifetimes) {
  const auto peak = [](bool skip) {
    OnnxGraph g;
    const auto x = g.input("x", {1, 10});
    const auto wide = g.op("MatMul", {x, g.weight({10, 100})});
    const auto viewed = g.op("Reshape", {g.op("Softmax", {wide}), g.ints({100})});
    const auto y = g.op("MatMul", {viewed, g.weight({100, 10})});
    g.output(skip ? g.op("Mul", {y, x}) : y);
    return g.analysis().storage.activation_bytes;
  };
  EXPECT_EQ(peak(false), 4 * (100 + 100));
  EXPECT_EQ(peak(true), 4 * (10 + 100 + 100));
}

}  // namespace
}  // namespace ridgeline::test
