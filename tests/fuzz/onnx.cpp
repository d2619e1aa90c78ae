// Any bytes either give an analysis or an `Error`. Seeds come from onnx_seeds.py.
#include <cstdint>
#include <string_view>

#include "protobuf_mutator.hpp"
#include "ridgeline/core/error.hpp"
#include "ridgeline/model/analyze.hpp"
#include "ridgeline/onnx/reader.hpp"
#include "ridgeline/report/analysis.hpp"

// NOLINTBEGIN(readability-identifier-naming): these are libFuzzer's names.
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t capacity);

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t capacity, unsigned seed) {
  static ridgeline::test::ProtobufMutator mutator;
  if (seed % 4 == 0) return LLVMFuzzerMutate(data, size, capacity);
  const std::string changed = mutator.mutate({data, data + size}, seed);
  return changed.copy(reinterpret_cast<char*>(data), capacity);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace ridgeline;
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  if (!onnx::resembles_model(bytes)) return -1;
  // The length picks the options, so that every input stays a plain model file.
  Query query{.source_nodes = size % 2 == 0};
  if (size % 5 == 0) query.input_tokens = {3};
  if (size % 15 == 0) query.cached_tokens = {4};
  if (size % 7 == 0) query.weight_dtype = "int4";
  try {
    const Analysis analysis = analyze(parse_model(bytes, "", query), {.tensors = true});
    render(analysis, size % 4 == 0 ? OutputFormat::Table : OutputFormat::Json);
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
// NOLINTEND(readability-identifier-naming)
