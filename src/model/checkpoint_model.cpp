#include "ridgeline/model/checkpoint_model.hpp"

#include <algorithm>
#include <utility>

#include "ridgeline/checkpoint/converted.hpp"
#include "ridgeline/checkpoint/gguf_config.hpp"
#include "ridgeline/checkpoint/overlay.hpp"
#include "ridgeline/checkpoint/slots.hpp"
#include "ridgeline/core/file.hpp"
#include "ridgeline/core/format.hpp"
#include "ridgeline/core/interrupt.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/graph/storage.hpp"
#include "ridgeline/hf/family.hpp"
#include "ridgeline/hf/quantization.hpp"
#include "ridgeline/input/wrong_file.hpp"
#include "ridgeline/model/config_model.hpp"
#include "ridgeline/model/quantization_files.hpp"

namespace ridgeline {
namespace {

using checkpoint::Gguf;
using checkpoint::StoredWeight;

void prepend(std::vector<std::string>& warnings, const std::vector<std::string>& first) {
  warnings.insert(warnings.begin(), first.begin(), first.end());
}

Model listing(Model model, const StoredTensors& stored) {
  for (const checkpoint::StoredTensor& tensor : stored.tensors)
    model.stored_tensors.emplace_back(tensor.name, Shape(tensor.shape.begin(), tensor.shape.end()));
  return model;
}

// What a header proves of a model whose family is not known. `unknown` says why it is not.
Model weights_model(const std::vector<StoredWeight>& weights, const std::string& type,
                    const Error& unknown, const Location& location, const Query& query) {
  Model model{checkpoint::weights_alone(weights)};
  model.graph.info.name = location.name;
  model.graph.info.family = type.empty() ? "unknown" : type;
  const bool is_packed =
      std::ranges::any_of(weights, [](const StoredWeight& w) { return w.packed_bits > 0; });
  const Count bytes = storage(model.graph, Step()).weight_bytes();
  if (!bytes) throw unknown;
  if (is_packed || !query.weights_suffice || !query.weight_dtype.empty()) {
    throw Error(
        fmt::format(
            "{}; its header proves only {}{} bytes of weights", unknown.what(),
            is_packed ? "" : format_exact(count_parameters(model.graph).total) + " parameters and ",
            format_exact(bytes)),
        unknown.remedy());
  }
  model.graph.info.warnings.push_back(
      fmt::format("{}, so only the parameters and the weights' bytes are given; {}", unknown.what(),
                  unknown.remedy()));
  return model;
}

bool is_unknown_family(const std::string& type, const Error& error,
                       const hf::ReadOptions& options) {
  // A wrapper may be known, and the type of its language model not.
  return options.as_family.empty() &&
         (!hf::is_family(type, options) || contains(error.what(), "not a known family"));
}

Gguf parse_gguf(std::string_view content, const std::string& path) {
  try {
    return checkpoint::read_gguf(content);
  } catch (const Error& error) {
    throw error.within(path);
  }
}

Gguf read_gguf_file(const hub::FileStart& start, StoredTensors& stored) {
  const MappedFile mapped(start.path, true);
  if (!checkpoint::is_gguf(mapped.bytes())) {
    refuse_wrong_file(mapped.bytes(), start.path);
    throw Error(start.path + " is not a GGUF file", "download or copy the file again");
  }
  Gguf file = parse_gguf(mapped.bytes(), start.path);
  stored.add(file.header, file_name(start.path),
             start.is_whole ? std::optional<Count>(stored_size(mapped.bytes())) : std::nullopt);
  return file;
}

// The metadata of the first part, with the tensors of all.
Gguf read_parts(std::string_view content, const Location& location, StoredTensors& stored) {
  Gguf given = parse_gguf(content, location.path);
  const Count count = given.count("split.count").value_or(1);
  if (count <= 1) {
    stored.add(given.header, file_name(location.path),
               location.is_whole ? std::optional<Count>(stored_size(content)) : std::nullopt);
    return given;
  }
  const auto names = parts_of(location.file);
  if (names.size() != count) {
    throw Error(fmt::format("{} is one of {} parts, but its name does not lead to the others",
                            location.path, count),
                fmt::format("keep them in one folder, named as in NAME-00001-of-{:05}.gguf",
                            count.value()));
  }
  const auto starts = location.folder.starts(names);
  Gguf first;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const auto& start = starts[i];
    if (!start)
      throw Error(fmt::format("{}, part {} of {}, is missing", names[i], i + 1, count),
                  "download every part into one folder");
    Gguf part = read_gguf_file(*start, stored);
    if (part.count("split.no") != i || part.count("split.count") != count)
      throw Error(
          fmt::format("{} does not say that it is part {} of {}", start->path, i + 1, count),
          "download the parts again, all of one upload");
    if (i == 0) first = std::move(part);
  }
  if (const auto stated = first.count("split.tensors.count");
      stated && *stated != stored.tensors.size()) {
    throw Error(fmt::format("the parts of {} hold {} tensors, but should hold {}", location.name,
                            stored.tensors.size(), *stated),
                "download the parts again, all of one upload");
  }
  first.header.tensors = stored.tensors;
  return first;
}

// Reads a GGUF model, and then its graph as each config that might describe it.
class GgufModel {
 public:
  GgufModel(std::string_view content, const Location& location, const Query& query)
      : location_(location),
        query_(query),
        file_(read_parts(content, location, stored_)),
        mix_(checkpoint::find_mix(query.weight_dtype)) {
    if (const std::string type = file_.text("general.type"); type == "adapter" || type == "imatrix")
      throw Error(fmt::format("{} is an {}, not a model", location.path, type),
                  "give the model that it is for");
    if (stored_.tensors.empty())
      throw Error(location.path + " lists no tensors",
                  "it may hold a vocabulary alone; give a model's file");
    if (mix_) checkpoint::quantize(stored_.tensors, *mix_, checkpoint::mix_facts(file_));
    weights_ = checkpoint::gather_weights(stored_.tensors);
    if (!location.projector) return;
    StoredTensors tower{.warnings = stored_.warnings};
    projector_ = read_gguf_file(*location.projector, tower);
    if (projector_->text("general.architecture") != "clip")
      throw Error(location.projector->path + " is no mmproj file",
                  "give --mmproj the model's projector, or none");
    stored_.warnings = tower.warnings;
    for (StoredWeight& weight : checkpoint::gather_weights(tower.tensors))
      weights_.emplace_back(std::move(weight)).in_tower = true;
  }

  Model read() const {
    Model model = listing(read_or_count(), stored_);
    prepend(model.graph.info.warnings, stored_.warnings);
    return model;
  }

 private:
  Model read_or_count() const {
    const std::string architecture = file_.text("general.architecture");
    const Json config = checkpoint::config_of(file_, location_.path);
    const Error unknown(
        architecture == "clip" ? location_.path + " is a projector without its model"
        : architecture.empty()
            ? location_.path + " names no architecture"
            : fmt::format("{} has the architecture '{}', which is not a known family",
                          location_.path, architecture),
        architecture == "clip" ? "give the model's file, and this one with --mmproj"
                               : "for the rest, give the model's config.json with --weight-dtype, "
                                 "or add --as FAMILY if it is built like a known one");
    const std::string type = config["model_type"].text_or("");
    if (type.empty() && query_.as_family.empty()) return counted(architecture, unknown);
    Graph text;
    try {
      text = graph_of(config, false);
    } catch (const Error& error) {
      if (!is_unknown_family(type, error, read_options(location_, query_))) throw;
      return counted(architecture, unknown);
    }
    try {
      const Json whole = projector_ ? checkpoint::config_with_tower(config, *projector_) : Json();
      if (whole) text = graph_of(whole, true);
    } catch (const Error&) {
      // The tower is not as its family's is. Its weights are counted, and a warning says so.
      if (query_.images) throw;
    }
    if (query_.images && text.info.tokens_per_image == 0)
      throw Error(
          fmt::format("--images is {}, but the work of a tower of {} is not known", query_.images,
                      location_.name),
          "give its projector with --mmproj, or the model's config.json with --weight-dtype");
    return stepped(std::move(text), location_, query_);
  }

  Model counted(const std::string& architecture, const Error& unknown) const {
    Model model = weights_model(weights_, architecture, unknown, location_, query_);
    checkpoint::mark_as_gguf(model.graph, mix_name());
    return model;
  }

  std::string_view mix_name() const {
    if (mix_) return mix_->name;
    const auto number = file_.metadata.find("general.file_type");
    if (number == file_.metadata.end() || number->second.numbers.empty()) return "";
    const double value = number->second.numbers[0];
    return value >= 0 && value < 1024 ? checkpoint::mix_name(Count::round(value)) : "";
  }

  Graph graph_of(const Json& config, bool with_tower) const {
    hf::ReadOptions options = read_options(location_, query_);
    options.quantize = false;
    Graph plain = hf::read_config(config, options);
    // The config is not the user's, and the tensors check what its family made of it.
    std::erase_if(plain.info.warnings, [](const std::string& text) {
      return !contains_any(text, "assumed: --image-size");
    });
    Graph graph;
    try {
      graph =
          checkpoint::overlay(plain, weights_, {.all_are_used = true, .needs_towers = with_tower});
    } catch (const Error& error) {
      throw Error(fmt::format("{}: {}", location_.path, error.what()),
                  "if llama.cpp loads the file, give the model's config.json with --weight-dtype " +
                      std::string(mix_name()));
    }
    if (!mix_ && !query_.weight_dtype.empty()) return plain;
    checkpoint::mark_as_gguf(graph, mix_name());
    graph.info.expands_latents =
        !file_.count(file_.text("general.architecture") + ".attention.key_length_mla");
    graph.info.spare_layers = min(
        file_.count(file_.text("general.architecture") + ".nextn_predict_layers").value_or(0), 16);
    return graph;
  }

  const Location& location_;
  const Query& query_;
  StoredTensors stored_;
  Gguf file_;
  std::optional<checkpoint::Mix> mix_;
  std::optional<Gguf> projector_;
  std::vector<StoredWeight> weights_;
};

// The header decides the bytes. What the config declares adds the type that is computed in.
void declare_quantization(Graph& graph, const Json& config, const Json& declared,
                          const std::vector<StoredWeight>& weights) {
  const bool is_quantized = std::ranges::any_of(weights, [](const StoredWeight& weight) {
    return weight.use == checkpoint::Use::Parameter && weight.is_quantized();
  });
  std::string problem = "no config says how";
  try {
    hf::apply_quantization(graph, hf::Config(config), declared);
  } catch (const Error& error) {
    problem = error.what();
  }
  ModelInfo& info = graph.info;
  if (is_quantized && info.quantization.empty()) {
    info.quantization =
        declared.is_object() ? declared["quant_method"].text_or("unknown") : "unknown";
    info.warnings.push_back(
        fmt::format("the weights are quantised, and are taken to be computed in {}: {}",
                    name_of(info.dtype), problem));
  } else if (!is_quantized && !info.quantization.empty()) {
    const bool converts = std::ranges::any_of(graph.tensors, [](const Tensor& tensor) {
      return tensor.is_stored() && bits(tensor.format.dtype) < 16;
    });
    if (!converts) return;
    info.warnings.push_back(fmt::format(
        "the config declares {}, but no tensor of the checkpoint is quantised", info.quantization));
    info.quantization.clear();
  }
}

Model stored_model(const Json& config, const StoredTensors& stored, const Location& location,
                   const Query& query) {
  Json declared = hf::declared_quantization(config);
  if (!declared)
    declared = quantization_file(
        location, std::ranges::any_of(stored.tensors, [](const auto& tensor) {
          return bits(tensor.format.dtype) < 16 || tensor.name.ends_with("qweight");
        }));
  auto weights = checkpoint::gather_weights(stored.tensors, declared);
  hf::ReadOptions options = read_options(location, query);
  options.quantize = false;
  std::vector<std::string> warnings = stored.warnings;
  if (const auto dtype = checkpoint::usual_float_type(weights)) {
    const auto states = [](const Json& level) { return level["dtype"] || level["torch_dtype"]; };
    const bool is_stated = states(config) || states(config["text_config"]);
    const DType stated = hf::Config(config).dtype();
    if (!is_stated || bits(stated) != bits(*dtype)) options.dtype = dtype;
    if (is_stated && options.dtype)
      warnings.push_back(fmt::format(
          "the config says {}, but the checkpoint's tensors are {}, which is what is counted",
          name_of(stated), name_of(*dtype)));
  }
  Graph graph;
  try {
    graph = hf::read_config(config, options);
  } catch (const Error& error) {
    const std::string type = config["model_type"].text_or("");
    if (!is_unknown_family(type, error, options)) throw;
    Model model = weights_model(weights, type, error, location, query);
    prepend(model.graph.info.warnings, stored.warnings);
    return model;
  }
  declare_quantization(graph, config, declared, weights);
  try {
    graph = checkpoint::overlay(graph, std::move(weights), {.needs_towers = query.images > 0});
  } catch (const checkpoint::Mismatch& error) {
    throw checkpoint::Mismatch(config.file() + ": " + error.what(), error.remedy());
  }
  prepend(graph.info.warnings, warnings);
  return stepped(std::move(graph), location, query);
}

}  // namespace

Model gguf_model(std::string_view content, const Location& location, const Query& query) {
  try {
    return GgufModel(content, location, query).read();
  } catch (const Interrupted&) {
    throw;
  } catch (const Error& error) {
    if (contains(error.what(), location.path) || contains(error.what(), location.name)) throw;
    throw error.within(location.path);
  }
}

Model safetensors_model(std::string_view content, const Location& location, const Query& query) {
  const StoredTensors stored = safetensors_of(content, location);
  const auto is_adapter = [](const checkpoint::StoredTensor& tensor) {
    return tensor.name.starts_with("base_model.") && contains(tensor.name, "lora_");
  };
  if (!stored.tensors.empty() && std::ranges::all_of(stored.tensors, is_adapter))
    throw Error(location.path + " is an adapter, not a model", "give the model that it is for");
  const auto path = location.folder.file("config.json");
  if (!path) {
    const Error unknown(location.path + " has no config.json beside it",
                        "for the rest, put the model's config.json there");
    Model model =
        weights_model(checkpoint::gather_weights(stored.tensors), "", unknown, location, query);
    prepend(model.graph.info.warnings, stored.warnings);
    return listing(std::move(model), stored);
  }
  Location beside = location;
  beside.owns_folder = true;
  const Json config = load_json(*path);
  if (!query.weight_dtype.empty()) return config_model(config, beside, query);
  return listing(stored_model(config, stored, beside, query), stored);
}

Model config_and_checkpoint(const Json& config, const Location& location, const Query& query) {
  if (!location.owns_folder || !query.weight_dtype.empty() || !config.is_object())
    return config_model(config, location, query);
  refuse_companion_file(config);
  StoredTensors stored = safetensors_beside(location.folder);
  try {
    if (!stored.tensors.empty())
      return listing(stored_model(config, stored, location, query), stored);
  } catch (const checkpoint::Mismatch& error) {
    if (!stored.is_guess) throw;
    stored.warnings = {fmt::format(
        "the weights' bytes rest on the config, and not on the safetensors beside it: {}",
        error.what())};
  }
  Model model = config_model(config, location, query);
  prepend(model.graph.info.warnings, stored.warnings);
  return model;
}

}  // namespace ridgeline
