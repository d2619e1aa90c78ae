#include "ridgeline/cli/command.hpp"
#include "ridgeline/core/format.hpp"
#include "ridgeline/core/log.hpp"

namespace ridgeline::cli {
namespace {

std::vector<Count> counts_of(const Arguments& arguments, const std::string& name) {
  std::vector<Count> counts;
  for (const std::string& list : arguments.all(name)) {
    for (const auto item : split(list, ',')) counts.push_back(parse_count(item, name));
  }
  return counts;
}

Count positive(std::string_view text, const std::string& name) {
  const Count count = parse_count(text, name);
  if (!count) throw Error(name + " is 0", "give 1 or more");
  return count;
}

Count positive_or_unset(const Arguments& arguments, const std::string& name) {
  return arguments.has(name) ? positive(arguments.text(name), name) : 0;
}

// Names may hold the separator themselves, as TensorFlow's "input:0" does.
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

std::vector<Option> model_options() {
  using enum Option::Takes;
  return {
      {"MODEL", "",
       "A config.json or its folder, a Hub id (org/name[@revision]), an ONNX file or a trace", One,
       true},
      {"--cached-tokens", "N...",
       "Tokens already cached, per sequence (default 0); 32k and 1m work", Counts},
      {"--input-tokens", "N...", "New tokens, per sequence (default 1)", Counts},
      {"--batch-size", "N", "Sequences in the step; repeats the two lists"},
      {"--images", "N", "Images that the vision tower encodes in this step"},
      {"--image-size", "HxW", "For towers that take any size (default 448x448)"},
      {"--encoder-tokens", "N", "An encoder-decoder's source length (default 512)"},
      {"--shape", "NAME:1,3,224,224", "The shape of an ONNX input; may be repeated"},
      {"--dim", "NAME=N", "The size of a named ONNX dimension; may be repeated"},
      {"--weight-dtype", "T",
       "fp32, bf16, fp16, fp8, fp8-block, mxfp8, int8, int4, nvfp4 or mxfp4"},
      {"--kv-dtype", "T", "fp32, bf16, fp16, fp8, int8, fp4 or int4"},
      {"--as", "FAMILY", "Read the config as this model_type; the result is marked as assumed"},
      {"--file", "PATH", "The file to read within a folder or Hub repository"},
  };
}

Model load_model(const Arguments& arguments, bool source_nodes) {
  Query query{.cached_tokens = counts_of(arguments, "--cached-tokens"),
              .input_tokens = counts_of(arguments, "--input-tokens"),
              .batch_size = positive_or_unset(arguments, "--batch-size"),
              .encoder_tokens = positive_or_unset(arguments, "--encoder-tokens"),
              .weight_dtype = arguments.text("--weight-dtype"),
              .kv_dtype = arguments.text("--kv-dtype"),
              .as_family = arguments.text("--as"),
              .file = arguments.text("--file"),
              .source_nodes = source_nodes};
  for (const std::string& shape : arguments.all("--shape"))
    query.shapes.push_back(parse_shape(shape));
  for (const std::string& dim : arguments.all("--dim")) {
    const auto [name, size] = name_and_value(dim, '=', "--dim", "batch=8");
    query.dims.emplace_back(name, parse_count(size, "--dim " + name));
  }
  if (arguments.has("--images")) query.images = parse_count(arguments.text("--images"), "--images");
  if (arguments.has("--image-size")) {
    const std::string size = canonical_name(arguments.text("--image-size"));
    const auto cross = size.find('x');
    query.image_height = positive(size.substr(0, cross), "--image-size");
    query.image_width = positive(size.substr(cross + 1), "--image-size");
  }
  return ridgeline::load_model(arguments.text("MODEL"), query);
}

void print_warnings(const std::vector<std::string>& warnings) {
  for (const std::string& warning : warnings) log(LogLevel::Warning, warning);
}

}  // namespace ridgeline::cli
