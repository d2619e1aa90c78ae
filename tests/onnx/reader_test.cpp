#include <gmock/gmock.h>

#include <filesystem>
#include <protozero/varint.hpp>

#include "support/onnx_writer.hpp"
#include "support/refusal.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

std::string refusal_of_bytes(const std::string& bytes) {
  return refusal([&] { parse_model(bytes, "test.onnx"); });
}

Analysis analysis_of_file(const std::string& path) {
  return analyze(load_model(path), {.tensors = true});
}

// Reshapes six numbers to the two sizes that `location` holds from its ninth byte.
std::string reshape_by_external(const std::string& location) {
  OnnxGraph g;
  g.node("Reshape", {g.input("x", {6}), g.external({2}, Element::Int64, location, 8)}, {"y"});
  return g.model();
}

TEST(OnnxErrors, EveryCutOfAFileIsCalledOne) {
  const std::string whole = reshape_by_external("data.bin");
  for (std::size_t size = 1; size < whole.size(); ++size)
    EXPECT_THAT(refusal_of_bytes(whole.substr(0, size)), HasSubstr("is cut off")) << size;
}

TEST(OnnxErrors, NameAGitLfsPointer) {
  EXPECT_THAT(refusal_of_bytes("version https://git-lfs.github.com/spec/v1\noid sha256:0\n"),
              AllOf(HasSubstr("test.onnx is a Git LFS pointer"), HasSubstr("git lfs pull")));
}

TEST(OnnxErrors, NameANodeOnACycle) {
  OnnxGraph g;
  g.node("Add", {g.input("x"), "b"}, {"a"});
  g.node("Relu", {"a"}, {"b"});
  EXPECT_THAT(refusal_of_bytes(g.model()), HasSubstr("node 'a' (Add) is on a cycle"));
}

TEST(OnnxErrors, NameADanglingInput) {
  OnnxGraph g;
  g.node("Relu", {"ghost"}, {"y"});
  EXPECT_THAT(refusal_of_bytes(g.model()),
              HasSubstr("node 'y' (Relu) has a dangling input: nothing produces 'ghost'"));
}

TEST(OnnxErrors, NameClashingShapes) {
  OnnxGraph g;
  g.node("MatMul", {g.input("x", {2, 3}), g.weight({4, 5})}, {"y"});
  EXPECT_THAT(refusal_of_bytes(g.model()),
              AllOf(HasSubstr("node 'y' (MatMul)"), HasSubstr("the inner sizes are 3 and 4"),
                    HasSubstr("[2, 3], [4, 5]")));
}

TEST(OnnxErrors, NameATensorThatIsDefinedTwice) {
  OnnxGraph g;
  g.node("Relu", {g.input("x")}, {"x"});
  EXPECT_THAT(refusal_of_bytes(g.model()), HasSubstr("'x' is defined twice"));
}

TEST(OnnxErrors, RefuseSizesThatOverflow) {
  OnnxGraph g;
  g.op("Expand", {g.input("x"), g.ints({INT32_MAX, INT32_MAX, INT32_MAX})});
  EXPECT_THAT(refusal_of_bytes(g.model()), HasSubstr("overflows"));
}

TEST(OnnxReader, RefusesAnOldOpsetAndWarnsOfANewOne) {
  OnnxGraph g;
  g.op("Relu", {g.input("x")});
  EXPECT_THAT(refusal_of_bytes(g.model(6)), HasSubstr("opset 6 is too old"));
  EXPECT_THAT(parse_model(g.model(99), "").graph.info.warnings,
              ElementsAre(HasSubstr("opset 99 is newer")));
}

TEST(OnnxReader, SortsNodesThatAreOutOfOrder) {
  OnnxGraph g;
  g.node("Transpose", {"a"}, {"b"});
  g.node("Relu", {g.input("x", {2, 3})}, {"a"});
  EXPECT_EQ(shape_in(g.analysis(), "b"), (Sizes{3, 2}));
}

TEST(OnnxReader, StoresOnlyTheValuesAndIndicesOfASparseWeight) {
  OnnxGraph g;
  g.op("MatMul", {g.input("x", {1, 100}), g.sparse({100, 100}, 30)});
  const Analysis analysis = g.analysis();
  EXPECT_EQ(analysis.parameters.total, 30);
  EXPECT_EQ(analysis.storage.weight_bytes(), 30 * (4 + 8));
  EXPECT_EQ(analysis.totals.matmul_flops, 2 * 100 * 100);
}

TEST(OnnxReader, PacksSubByteWeights) {
  OnnxGraph g;
  const auto weight = g.op("DequantizeLinear", {g.weight({5, 3}, Element::Int4), g.weight({3})});
  g.op("MatMul", {g.input("x", {1, 5}), weight});
  const Analysis analysis = g.analysis();
  EXPECT_EQ(analysis.parameters.total, 15);
  EXPECT_EQ(analysis.storage.weight_bytes(), 8 + 3 * 4);
  EXPECT_EQ(analysis.totals.weight_bytes, 8 + 3 * 4);
}

TEST(OnnxReader, ReadsAFileOver4GiB) {
  constexpr std::int64_t side = 36'000;
  constexpr std::uint64_t data = 4 * side * side;
  const auto opening = [](char key, std::uint64_t length) {
    std::string field(1, key);
    protozero::write_varint(std::back_inserter(field), length);
    return field;
  };
  OnnxGraph g;
  g.op("MatMul", {g.input("x", {1, side}), "w"});
  // The graph ends with an initializer, whose raw data is a hole at the end of the file.
  const std::string tensor = opening('\x08', side) + opening('\x08', side) + opening('\x10', 1) +
                             opening('\x42', 1) + "w" + opening('\x4a', data);
  const std::string graph = g.message() + opening('\x2a', tensor.size() + data) + tensor;
  const std::string head = opening('\x08', 10) + opening('\x42', 2) + opening('\x10', 21) +
                           opening('\x3a', graph.size() + data) + graph;
  const Sandbox sandbox;
  const std::string path = sandbox.write("large.onnx", head);
  std::filesystem::resize_file(path, head.size() + data);
  EXPECT_EQ(analysis_of_file(path).storage.weight_bytes(), data);
}

TEST(OnnxExternalData, IsReadWhereItDecidesAShape) {
  const Sandbox sandbox;
  sandbox.write("data/sizes.bin", int64_bytes({0, 2, 3}));
  const auto path = sandbox.write("model.onnx", reshape_by_external("data/sizes.bin"));
  EXPECT_EQ(shape_in(analysis_of_file(path), "y"), (Sizes{2, 3}));
}

TEST(OnnxExternalData, IsReportedIfAShapeNeedsItAndItIsAbsentOrShort) {
  const Sandbox sandbox;
  const auto path = sandbox.write("model.onnx", reshape_by_external("sizes.bin"));
  EXPECT_THAT(analysis_of_file(path).model.warnings, Contains(HasSubstr("put sizes.bin beside")));
  sandbox.write("sizes.bin", int64_bytes({0, 2}));
  EXPECT_THAT(analysis_of_file(path).model.unknown_ops, ElementsAre("Reshape"));
}

TEST(OnnxExternalData, MayNotLeaveTheFolder) {
  const Sandbox sandbox;
  const std::string outside = sandbox.write("sizes.bin", int64_bytes({0, 2, 3}));
  const auto refusal_for = [&](const std::string& location) {
    return refusal(
        [&] { load_model(sandbox.write("model/m.onnx", reshape_by_external(location))); });
  };
  for (const std::string& location : Names{"../sizes.bin", "a/../../sizes.bin", "..\\x", outside})
    EXPECT_THAT(refusal_for(location), HasSubstr("outside the model's folder")) << location;
  std::filesystem::create_symlink(outside, sandbox.path("model/link.bin"));
  EXPECT_THAT(refusal_for("link.bin"), HasSubstr("a link to outside the model's folder"));
}

TEST(OnnxFolder, StandsForItsOnlyModelIfItHasNoConfig) {
  const Sandbox sandbox;
  OnnxGraph g;
  g.op("Relu", {g.input("x", {5})});
  sandbox.write("m/first.onnx", g.model());
  EXPECT_EQ(analysis_of_file(sandbox.path("m")).totals.flops, 5);
  sandbox.write("m/onnx/second.onnx", g.model());
  EXPECT_THAT(refusal([&] { load_model(sandbox.path("m")); }),
              HasSubstr("--file: first.onnx, onnx/second.onnx"));
  sandbox.write("m/config.json", tiny_config());
  EXPECT_EQ(load_model(sandbox.path("m")).graph.info.source, "config");
}

}  // namespace
}  // namespace ridgeline::test
