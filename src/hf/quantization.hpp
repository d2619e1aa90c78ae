#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ridgeline/graph/graph.hpp"
#include "ridgeline/hf/config.hpp"

namespace ridgeline::hf {

/// The modules that `patterns` match take `format`, or stay as they are if there is none.
struct QuantizationRule {
  /// Module names, their prefixes or suffixes, globs, or regular expressions after "re:".
  std::vector<std::string> patterns;
  std::optional<Format> format;
};

/// What any quantiser's config comes down to.
struct QuantizationScheme {
  std::string name;
  /// The first rule that matches a module decides; "*" matches all.
  std::vector<QuantizationRule> rules;
  bool converts_head = false;
  bool converts_towers = true;
  bool experts_only = false;
  std::optional<DType> kv_dtype;
};

/// Reads a "quantization_config". `dtype` is the model's, in which most scales are stored.
QuantizationScheme read_quantization(const Json& declared, DType dtype);

/// Gives each weight its format. Layers that end up unequal get blocks of their own.
/// `beside` is a separate file's declaration, used if the config has none.
void apply_quantization(Graph& graph, const Config& config, const Json& beside);

}  // namespace ridgeline::hf
