#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ridgeline/graph/graph.hpp"
#include "ridgeline/hf/config.hpp"

namespace ridgeline::hf {

using Parser = std::function<Graph(const Config&)>;

/// Makes `parser` the reader of configs with this "model_type", in place of any earlier one.
void register_family(const std::string& model_type, Parser parser);
/// Undoes `register_family`. A `Family` of that name comes back.
void unregister_family(const std::string& model_type);

/// Registers a family as the program starts: `const Family mine("my_model", parse_my_model);`
struct Family {
  Family(const char* model_type, Graph (*parser)(const Config&)) noexcept;
};

/// Every registered "model_type", sorted.
std::vector<std::string> family_names();

/// Builds `config` with the family that its own "model_type" names, or else with `fallback`.
/// For the text model inside a multimodal config.
Graph parse_as_declared(const Config& config, std::string_view fallback);

/// The graph of a whole config.json, quantised as it declares.
/// `quantization` is the content of a file beside it that declares that instead, if any.
Graph read_config(const Json& root, const ReadOptions& options = {}, const Json& quantization = {});

}  // namespace ridgeline::hf
