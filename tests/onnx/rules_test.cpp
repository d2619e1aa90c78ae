#include <gmock/gmock.h>

#include "support/onnx_writer.hpp"
#include "support/refusal.hpp"

namespace ridgeline::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

TEST(OnnxRules, ConvTransposeCountsByInputElements) {
  OnnxGraph g;
  const auto y = g.op("ConvTranspose", {g.input("x", {1, 32, 1, 1}), g.weight({32, 1, 3, 3})});
  EXPECT_EQ(shape_in(g.analysis(), y), (Sizes{1, 1, 3, 3}));
  EXPECT_EQ(g.analysis().totals.matmul_flops, 2 * 288);
}

TEST(OnnxRules, MatMulCountsItsBatchAxes) {
  OnnxGraph g;
  g.op("MatMul", {g.input("a", {1, 12, 256, 64}), g.input("b", {1, 12, 64, 256})});
  EXPECT_EQ(g.analysis().totals.matmul_flops, 2 * 50'331'648);
  EXPECT_EQ(g.analysis().totals.linear_flops, 0);
}

TEST(OnnxRules, AnLstmCountsEveryStep) {
  OnnxGraph g;
  const auto y =
      g.op("LSTM", {g.input("x", {100, 1, 64}), g.weight({1, 256, 64}), g.weight({1, 256, 64})},
           {{"hidden_size", 64}});
  EXPECT_EQ(shape_in(g.analysis(), y), (Sizes{100, 1, 1, 64}));
  EXPECT_EQ(g.analysis().totals.matmul_flops, 2 * 3'276'800);
}

TEST(OnnxRules, CeilModeStartsNoWindowBeyondTheInput) {
  OnnxGraph g;
  const auto y = g.op("MaxPool", {g.input("x", {1, 1, 12, 12})},
                      {{"kernel_shape", Sizes{1, 1}}, {"strides", Sizes{2, 2}}, {"ceil_mode", 1}});
  EXPECT_EQ(shape_in(g.analysis(), y), (Sizes{1, 1, 6, 6}));
}

TEST(OnnxRules, AGroupedConvolutionReadsOnlyItsGroup) {
  OnnxGraph g;
  g.op("Conv", {g.input("x", {1, 4, 5, 5, 5}), g.weight({6, 2, 3, 3, 3})}, {{"group", 2}});
  EXPECT_EQ(g.analysis().totals.matmul_flops, 2 * (6 * 27) * (2 * 27));
}

TEST(OnnxRules, EinsumMultipliesAllItsLabels) {
  OnnxGraph g;
  const auto y = g.op("Einsum", {g.input("a", {2, 3, 5}), g.input("b", {2, 7, 5})},
                      {{"equation", "...ik,...jk->...ij"}});
  EXPECT_EQ(shape_in(g.analysis(), y), (Sizes{2, 3, 7}));
  EXPECT_EQ(g.analysis().totals.matmul_flops, 2 * (2 * 3 * 5 * 7));
}

TEST(OnnxRules, ShapeArithmeticIsFoldedAndMovesNothing) {
  OnnxGraph g;
  const auto x = g.input("x", {2, 6, 4});
  const auto half = g.op("Div", {g.op("Gather", {g.op("Shape", {x}), g.ints({1})}), g.integer(2)});
  const auto y = g.op("Reshape", {x, g.op("Concat", {half, g.ints({-1})}, {{"axis", 0}})});
  g.output(y);
  const Analysis analysis = g.analysis();
  EXPECT_EQ(shape_in(analysis, y), (Sizes{3, 16}));
  EXPECT_EQ(analysis.totals, Cost{});
  EXPECT_THAT(analysis.rows, IsEmpty());
}

TEST(OnnxRules, TheProductOfNoSizesIsOne) {
  OnnxGraph g;
  const auto x = g.input("x", {6});
  const auto before = g.op("ReduceProd", {g.op("Shape", {x}, {{"end", 0}})});
  const auto y = g.op("Reshape", {x, g.op("Concat", {before, g.ints({-1})}, {{"axis", 0}})});
  EXPECT_EQ(shape_in(g.analysis(), y), (Sizes{1, 6}));
}

TEST(OnnxBounds, ReachWhatDependsOnTheDataAndNothingElse) {
  OnnxGraph g;
  const auto x = g.input("x", {10, 4});
  const auto kept = g.op("Compress", {x, g.input("keep", {10}, Element::Bool)}, {{"axis", 0}});
  const auto projected = g.op("MatMul", {kept, g.weight({4, 3})});
  const auto total = g.op("ReduceSum", {projected, g.ints({0})});
  const Analysis analysis = g.analysis();
  EXPECT_THAT(analysis.bounded_tensors, ElementsAre(kept, projected));
  EXPECT_EQ(shape_in(analysis, projected), (Sizes{10, 3}));
  EXPECT_EQ(shape_in(analysis, total), (Sizes{1, 3}));
  EXPECT_EQ(analysis.totals.matmul_flops, 2 * 10 * 4 * 3);
  EXPECT_TRUE(analysis.rows.at(1).bounded);
  EXPECT_THAT(analysis.model.warnings, Contains(HasSubstr("upper bound")));
}

TEST(OnnxBounds, PassThroughShapeArithmetic) {
  OnnxGraph g;
  const auto found = g.op("NonZero", {g.input("x", {3, 4})});
  const auto y = g.op("Expand", {g.input("one"), g.op("Shape", {found})});
  EXPECT_EQ(shape_in(g.analysis(), y), (Sizes{2, 12}));
  EXPECT_THAT(g.analysis().bounded_tensors, ElementsAre(found, y));
}

TEST(OnnxOpaque, TakesItsShapeFromTheFile) {
  OnnxGraph g;
  const auto mystery = g.op("acme:Mystery", {g.input("x", {"n", 4})});
  g.declare(mystery, {"n", 8});
  g.op("MatMul", {mystery, g.weight({8, 2})});
  const Analysis analysis = g.analysis({.batch_size = 3});
  EXPECT_THAT(analysis.model.unknown_ops, ElementsAre("Mystery"));
  EXPECT_EQ(analysis.totals.matmul_flops, 2 * 3 * 8 * 2);
  EXPECT_EQ(figures_of(analysis.rows.at(0).cost), (Figures{0, 0, 3 * 4 * 4, 3 * 8 * 4}));
  EXPECT_EQ(analysis.coverage, 0.5);
}

TEST(OnnxOpaque, LeavesWhatFollowsUncoveredIfTheFileIsSilent) {
  OnnxGraph g;
  const auto x = g.op("Relu", {g.input("x", {4})});
  g.op("Relu", {g.op("Relu", {g.op("acme:Mystery", {x})})});
  const Analysis analysis = g.analysis();
  EXPECT_THAT(analysis.model.unknown_ops, ElementsAre("Mystery"));
  EXPECT_EQ(analysis.coverage, 0.25);
  EXPECT_THAT(analysis.model.warnings, Contains(HasSubstr("25.0% of the graph is covered")));
}

TEST(OnnxOpaque, TakesItsShapeFromTheUser) {
  OnnxGraph g;
  g.node("Range", {g.real(0), g.input("frames"), g.real(1)}, {"times"});
  g.node("Sin", {"times"}, {"wave"});
  EXPECT_THAT(g.analysis().model.warnings, Contains(HasSubstr("add --shape times:N")));
  EXPECT_EQ(shape_in(g.analysis({.shapes = {{"times", {300}}}}), "wave"), Sizes{300});
  EXPECT_THAT(refusal([&] { g.analysis({.shapes = {{"times", {300}}, {"wave", {2}}}}); }),
              HasSubstr("'wave', whose shape follows from the inputs"));
}

TEST(OnnxOpaque, IncludesAReshapeToARunTimeShape) {
  OnnxGraph g;
  g.op("Reshape", {g.input("x", {4}), g.input("to", {2}, Element::Int64)});
  EXPECT_THAT(g.analysis().model.warnings, Contains(HasSubstr("depends on the values of 'to'")));
}

}  // namespace
}  // namespace ridgeline::test
