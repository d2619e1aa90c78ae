#include "ridgeline/commands/commands.hpp"
#include "ridgeline/core/file.hpp"
#include "ridgeline/core/format.hpp"

namespace ridgeline {
namespace {

std::pair<std::string, std::vector<Count>> parse_shape(const std::string& text) {
  const auto [name, list] = name_and_value(text, ':', "--shape", "input:1,3,224,224");
  const std::string sizes = replace_all(list, "x", ",");
  std::vector<Count> dims;
  for (const auto size : split(sizes, ',')) {
    if (!sizes.empty()) dims.push_back(parse_count(trim(size), "a size in --shape " + name));
  }
  return {name, dims};
}

}  // namespace

std::pair<std::string, std::string> name_and_value(const std::string& text, char separator,
                                                   std::string_view flag,
                                                   std::string_view example) {
  const auto at = text.rfind(separator);
  if (at == std::string::npos || at == 0) {
    throw Error(fmt::format("{} is '{}', which names nothing", flag, text),
                fmt::format("write it as in {} {}", flag, example));
  }
  return {text.substr(0, at), text.substr(at + 1)};
}

std::vector<std::string> listed_values(const Arguments& arguments, const std::string& name) {
  std::vector<std::string> values;
  for (const std::string& text : arguments.all(name)) {
    for (const auto part :
         path_exists(text) ? std::vector<std::string_view>{text} : split(text, ','))
      values.emplace_back(part);
  }
  return values;
}

std::string model_source(const Arguments& arguments) {
  if (arguments.has("MODEL") == arguments.has("--onnx")) {
    throw UsageError(arguments.has("MODEL") ? "the model is given twice" : "MODEL is required",
                     "name one model; see --help");
  }
  return arguments.text(arguments.has("MODEL") ? "MODEL" : "--onnx");
}

Query query_of(const Arguments& arguments) {
  Query query{.cached_tokens = arguments.counts("--cached-tokens"),
              .input_tokens = arguments.counts("--input-tokens"),
              .batch_size = arguments.count("--batch-size").value_or(0),
              .images = arguments.count("--images", 0).value_or(0),
              .encoder_tokens = arguments.count("--encoder-tokens").value_or(0),
              .weight_dtype = arguments.text("--weight-dtype"),
              .kv_dtype = arguments.text("--kv-dtype"),
              .as_family = arguments.text("--as"),
              .file = arguments.text("--file")};
  for (const std::string& shape : arguments.all("--shape"))
    query.shapes.push_back(parse_shape(shape));
  for (const std::string& dim : arguments.all("--dim")) {
    const auto [name, size] = name_and_value(dim, '=', "--dim", "batch=8");
    query.dims.emplace_back(name, parse_count(size, "--dim " + name));
  }
  if (arguments.has("--image-size")) {
    const std::string size = canonical_name(arguments.text("--image-size"));
    const auto cross = size.find('x');
    query.image_height = parse_count(size.substr(0, cross), "--image-size");
    query.image_width = parse_count(size.substr(cross + 1), "--image-size");
    if (!query.image_height || !query.image_width)
      throw Error("--image-size is 0", "give 1 or more");
  }
  return query;
}

Model model_of(const Arguments& arguments, const Query& query) {
  const auto held = arguments.documents.find("MODEL");
  if (held == arguments.documents.end()) return load_model(model_source(arguments), query);
  return parse_model(held->second.dump(), held->second.file(), query);
}

Chain chain_of(const Arguments& arguments) {
  Query query = query_of(arguments);
  query.for_placement = true;
  return make_chain(model_of(arguments, query));
}

}  // namespace ridgeline
