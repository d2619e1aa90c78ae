#include <gmock/gmock.h>

#include <algorithm>

#include "ridgeline/core/text.hpp"
#include "ridgeline/model/analyze.hpp"
#include "ridgeline/model/inspect.hpp"
#include "support/models.hpp"
#include "support/networks.hpp"

namespace ridgeline::test {
namespace {

double saved_by(const Inspection& inspection, const std::string& words) {
  const auto& hints = inspection.profile.hints;
  const auto found =
      std::ranges::find_if(hints, [&](const Hint& hint) { return contains(hint.text, words); });
  return found == hints.end() ? -1 : found->saved_ms.value_or(-1);
}

Model llama_step(Query query) {
  query.batch_size = 16;
  return load_model(source_path("examples/llama-3.1-8b.json"), query);
}

double analyzed_ms(const Model& model, const Device& device) {
  return analyze(model, {.device = device}).verdict.value_or(DeviceVerdict{}).timing.time_ms;
}

TEST(Hints, ATypeSavesWhatAnalyzeSaysOfIt) {
  const Device h100 = find_device("h100");
  const Inspection found = inspect(llama_step({.cached_tokens = {8192}}), {.device = h100});
  const double whole_ms = analyzed_ms(llama_step({.cached_tokens = {8192}}), h100);
  EXPECT_NEAR(found.time_ms, whole_ms, 1e-9);
  EXPECT_NEAR(
      saved_by(found, "8-bit KV"),
      whole_ms - analyzed_ms(llama_step({.cached_tokens = {8192}, .kv_dtype = "fp8"}), h100), 1e-9);
  EXPECT_NEAR(
      saved_by(found, "in fp8"),
      whole_ms - analyzed_ms(llama_step({.cached_tokens = {8192}, .weight_dtype = "fp8"}), h100),
      1e-9);
}

// --weight-dtype leaves the head as it is, which is a few percent of these weights.
TEST(Hints, EightBitsNarrowEveryMatrixOfANode) {
  const Device h200 = find_device("h200");
  for (const char* file : {"examples/mixtral-8x7b.json", "examples/llama-3.1-70b.json"}) {
    const Model model = load_model(source_path(file));
    const double by_option =
        analyzed_ms(model, h200) -
        analyzed_ms(load_model(source_path(file), {.weight_dtype = "int8"}), h200);
    EXPECT_NEAR(saved_by(inspect(model, {.device = h200}), "at 8 bits") / by_option, 1.02, 0.02);
  }
}

TEST(Hints, TheOrderFollowsTheStep) {
  const auto first = [](Count cached) {
    return inspect(llama_step({.cached_tokens = {cached}}), {.device = find_device("h100")})
        .profile.hints.at(0)
        .text;
  };
  EXPECT_THAT(first(128), testing::HasSubstr("weights"));
  EXPECT_THAT(first(32768), testing::HasSubstr("KV cache"));
}

TEST(Hints, NarrowArithmeticIsPricedBesideNarrowWeights) {
  const Inspection found =
      inspect(load_model(source_path("examples/llama-3.1-8b.json"), {.input_tokens = {512}}),
              {.device = find_device("h100")});
  EXPECT_GT(saved_by(found, "in fp8"), saved_by(found, "at 8 bits"));
  EXPECT_GT(saved_by(found, "at 8 bits"), 0);
}

TEST(Hints, AFoldedShortcutSavesALaunchAndARoundTrip) {
  Network net;
  const auto x = net.fresh_input({1000, 8});
  net.output(net.op("Add", {net.linear(x, 8, 8), x}));
  const Device device{.name = "toy",
                      .peak_tflops = {{DType::Fp32, 1e6}},
                      .memory_gb_per_s = 1,
                      .efficiency = {.compute = 1, .bandwidth = 1, .launch_us = 7}};
  // The product's 8,000 floats are neither written nor read: 64,000 bytes at 1 GB/s.
  EXPECT_NEAR(
      saved_by(inspect(parse_model(net.model(), "test.onnx"), {.device = device}), "residual add"),
      0.064 + 0.007, 1e-9);
}

TEST(Hints, WhatRuntimesDoUnaskedIsLeftOut) {
  Network net;
  const auto x = net.fresh_input({1, 8, 16, 16});
  const auto statistics = [&] { return net.weight({8}); };
  const auto normed = net.op("BatchNormalization", {net.conv(x, 8, 8), statistics(), statistics(),
                                                    statistics(), statistics()});
  const auto sum = net.op("Add", {net.conv(net.op("Relu", {normed}), 8, 8), x});
  net.output(net.op("Relu", {sum}));
  EXPECT_THAT(inspect(parse_model(net.model(), "test.onnx")).profile.hints, testing::IsEmpty());
}

// Spelled out, the scores of 512 tokens move many times the bytes of the whole lifted step.
TEST(Hints, NoSavingExceedsTheStep) {
  std::vector<Model> models;
  for (const auto& [past, tokens] : {std::pair(0, 512), {512, 1}, {64, 64}})
    models.push_back(parse_model(tiny_decoder(past, tokens).model(), "test.onnx"));
  for (const char* file : {"mixtral-8x7b", "deepseek-v3", "llama-4-maverick"})
    models.push_back(load_model(source_path(std::string("examples/") + file + ".json"),
                                {.cached_tokens = {65536}}));
  for (const Model& model : models) {
    const Inspection found = inspect(model, {.device = find_device("l4")});
    EXPECT_NEAR(found.time_ms, analyzed_ms(model, find_device("l4")), 1e-9 * found.time_ms);
    EXPECT_TRUE(std::ranges::is_sorted(found.profile.hints, std::greater(), &Hint::saved_ms));
    for (const Hint& hint : found.profile.hints) {
      if (!hint.saves) continue;
      EXPECT_LT(hint.bytes, found.profile.total.bytes()) << hint.text;
      EXPECT_LT(hint.flops, found.profile.total.flops) << hint.text;
      EXPECT_LT(hint.saved_ms.value_or(0), found.time_ms) << hint.text;
    }
  }
}

}  // namespace
}  // namespace ridgeline::test
