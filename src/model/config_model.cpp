#include "ridgeline/model/config_model.hpp"

#include <algorithm>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/graph/precision.hpp"
#include "ridgeline/hf/family.hpp"

namespace ridgeline {
namespace {

// ModelOpt and older GPTQ releases declare their quantisation in a file of its own.
Json quantization_beside(const Json& config, const Location& location) {
  if (config["quantization_config"]) return {};
  for (const char* file : {"hf_quant_config.json", "quantize_config.json"}) {
    if (const auto path = location.sibling(file)) return Json::load(*path);
  }
  return {};
}

bool uses_symbol(const Graph& graph, Symbol symbol) {
  return std::ranges::any_of(
      graph.inputs, [&](TensorId id) { return graph.tensors[id].shape[0].symbol == symbol; });
}

void check_step(Graph& graph, const Step& step, const Query& query) {
  ModelInfo& info = graph.info;
  if (query.images && !uses_symbol(graph, Symbol::Images)) {
    throw Error(fmt::format("--images is {}, but {} has no vision tower", query.images, info.name),
                "leave --images out");
  }
  Count longest;
  for (const Group& group : step.groups()) longest = max(longest, group.cached + group.input);
  const bool remembers =
      std::ranges::any_of(graph.tensors, [](const Tensor& t) { return t.kind >= Kind::KvCache; });
  if (!remembers && step[Symbol::Starts] != step[Symbol::Sequences]) {
    throw Error(fmt::format("--cached-tokens is given, but {} keeps no cache", info.name),
                "give the whole length with --input-tokens");
  }
  const auto warn = [&](std::string text) { info.warnings.push_back(std::move(text)); };
  if (info.context_limit && longest > info.context_limit) {
    warn(fmt::format("a sequence of {} tokens is past the model's context limit of {}",
                     format_exact(longest), format_exact(info.context_limit)));
  }
  if (const Count needed = query.images * info.tokens_per_image;
      info.has_text && needed > step[Symbol::Tokens]) {
    warn(
        fmt::format("the images take {} tokens of the prompt, but the step has {}; count them in "
                    "--input-tokens",
                    format_exact(needed), format_exact(step[Symbol::Tokens])));
  }
  if (!info.has_text && !query.input_tokens.empty())
    warn("--input-tokens is not used: the model reads no text");
  if (query.encoder_tokens && !uses_symbol(graph, Symbol::Starts)) {
    warn("--encoder-tokens is not used: the model is not an encoder-decoder");
  }
  if (query.image_height && !step[Symbol::Images])
    warn("--image-size is not used without --images");
}

}  // namespace

Model config_model(const Json& config, const Location& location, const Query& query) {
  if (!query.shapes.empty() || !query.dims.empty() || query.source_nodes) {
    throw Error(fmt::format("--shape, --dim and --nodes are for ONNX files, but {} is a config",
                            location.path),
                "size a config with --input-tokens, --cached-tokens and --batch-size");
  }
  hf::ReadOptions options{.as_family = query.as_family,
                          .quantize = query.weight_dtype.empty(),
                          .encoder_tokens = query.encoder_tokens,
                          .image_height = query.image_height,
                          .image_width = query.image_width,
                          .images = query.images > 0};
  if (!options.quantize) {
    const DType dtype = weight_format(query.weight_dtype).dtype;
    if (bits(dtype) >= 16) options.dtype = dtype;
  }
  Graph graph = hf::read_config(config, options,
                                options.quantize ? quantization_beside(config, location) : Json());
  graph.info.name = location.name;
  // A model that reads nothing but images takes its batch as images.
  const Count images =
      graph.info.has_text || query.images ? query.images : max(query.batch_size, 1);
  Step step(make_groups(query.cached_tokens, query.input_tokens, query.batch_size), images);
  check_step(graph, step, query);
  return {std::move(graph), std::move(step)};
}

}  // namespace ridgeline
