#include "ridgeline/hf/family.hpp"

#include <map>
#include <mutex>

#include "ridgeline/core/format.hpp"
#include "ridgeline/graph/storage.hpp"
#include "ridgeline/hf/quantization.hpp"

namespace ridgeline::hf {
namespace {

struct FamilyRegistry {
  std::mutex mutex;
  std::map<std::string, Parser> parsers;
  std::map<std::string, Parser> built_in;
};

FamilyRegistry& family_registry() {
  static FamilyRegistry registry;
  return registry;
}

Parser find_parser(const std::string& model_type) {
  const std::scoped_lock lock(family_registry().mutex);
  const std::string wanted = canonical_name(model_type);
  for (const auto& [name, parser] : family_registry().parsers) {
    if (name.size() == wanted.size() && canonical_name(name) == wanted) return parser;
  }
  return {};
}

// A close name is the best hint. Failing that, the keys tell which kind of model it is.
std::string nearest_family(const std::string& model_type, const Json& config) {
  const auto names = family_names();
  if (!model_type.empty() && !did_you_mean(model_type, names).empty())
    return nearest(model_type, names);
  constexpr auto hints = std::to_array<std::pair<std::string_view, std::string_view>>(
      {{"vision_config", "llava"},
       {"kv_lora_rank", "deepseek_v3"},
       {"n_routed_experts", "glm4_moe"},
       {"num_local_experts", "mixtral"},
       {"num_experts", "qwen3_moe"},
       {"state_size", "mamba2"},
       {"patch_size", "vit"},
       {"type_vocab_size", "bert"},
       {"d_kv", "t5"},
       {"n_embd", "gpt2"}});
  for (const auto& [key, family] : hints) {
    if (config[key]) return std::string(family);
  }
  return "llama";
}

Parser declared_parser(const Config& config, const std::string& model_type) {
  if (Parser parser = find_parser(model_type)) return parser;
  const std::string family = nearest_family(model_type, config.json());
  throw config["model_type"].error(
      fmt::format("is '{}', which is not a known family; the nearest is '{}'", model_type, family),
      fmt::format("if the model is built like that one, add --as {} (the result is marked as "
                  "assumed); otherwise add its family, as docs/adding-a-model.md shows",
                  family));
}

Parser assumed_parser(const std::string& family) {
  if (Parser parser = find_parser(family)) return parser;
  const auto names = family_names();
  throw Error(fmt::format("--as is '{}', which is not a known family", family),
              fmt::format("{}choose from {}", did_you_mean(family, names), join(names)));
}

}  // namespace

void register_family(const std::string& model_type, Parser parser) {
  const std::scoped_lock lock(family_registry().mutex);
  family_registry().parsers[model_type] = std::move(parser);
}

void unregister_family(const std::string& model_type) {
  const std::scoped_lock lock(family_registry().mutex);
  FamilyRegistry& registry = family_registry();
  registry.parsers.erase(model_type);
  if (const auto original = registry.built_in.find(model_type); original != registry.built_in.end())
    registry.parsers.insert(*original);
}

Family::Family(const char* model_type, Graph (*parser)(const Config&)) noexcept {
  const std::scoped_lock lock(family_registry().mutex);
  family_registry().parsers[model_type] = family_registry().built_in[model_type] = parser;
}

std::vector<std::string> family_names() {
  const std::scoped_lock lock(family_registry().mutex);
  std::vector<std::string> names;
  for (const auto& entry : family_registry().parsers) names.push_back(entry.first);
  return names;
}

Graph parse_as_declared(const Config& config, std::string_view fallback) {
  std::string model_type = config.text("model_type", fallback);
  const bool assumed = !config.options().as_family.empty();
  if (assumed && !find_parser(model_type)) model_type = fallback;
  return declared_parser(config, model_type)(config);
}

Graph read_config(const Json& root, const ReadOptions& options, const Json& quantization) {
  const Config config(root, options);
  const bool assumed = !options.as_family.empty();
  if (!assumed && !config["model_type"]) {
    throw config["model_type"].error(
        "is missing", "give a Hugging Face config.json, or name its family with --as");
  }
  const std::string family = assumed ? options.as_family : config["model_type"].text();
  const Parser parser = assumed ? assumed_parser(family) : declared_parser(config, family);
  if (assumed)
    config.warn(fmt::format("assumed: the model is read as '{}' because of --as", family));
  try {
    Graph graph = parser(config);
    graph.info.family = family;
    graph.info.assumed = assumed;
    config.ignore({"quantization_config", "compression_config"});
    if (options.quantize) apply_quantization(graph, config, quantization);
    count_parameters(graph);  // Dimensions that overflow are the file's fault, so find them here.
    for (std::string& warning : config.warnings())
      graph.info.warnings.push_back(std::move(warning));
    return graph;
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with(root.file())) throw;
    throw error.within(root.file());
  }
}

}  // namespace ridgeline::hf
