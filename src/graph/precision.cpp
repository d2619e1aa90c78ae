#include "ridgeline/graph/precision.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/graph/convert.hpp"
#include "ridgeline/graph/flow.hpp"

namespace ridgeline {
namespace {

struct NamedFormat {
  std::string_view name;
  Format format;
};

constexpr auto named_formats = std::to_array<NamedFormat>({
    {"fp32", {.dtype = DType::Fp32}},
    {"bf16", {.dtype = DType::Bf16}},
    {"fp16", {.dtype = DType::Fp16}},
    {"fp8", {.dtype = DType::Fp8, .compute = DType::Fp8, .extra_bytes = 4}},
    {"fp8-block",
     {.dtype = DType::Fp8,
      .compute = DType::Fp8,
      .scale_bits = 32,
      .block_rows = 128,
      .block_columns = 128}},
    {"mxfp8", {.dtype = DType::Fp8, .compute = DType::Fp8, .scale_bits = 8, .block_columns = 32}},
    {"int8", {.dtype = DType::Int8, .scale_bits = 16}},
    {"int4", {.dtype = DType::Int4, .scale_bits = 16, .block_columns = 128}},
    {"nvfp4",
     {.dtype = DType::Fp4,
      .compute = DType::Fp4,
      .scale_bits = 8,
      .block_columns = 16,
      .extra_bytes = 4}},
    {"mxfp4", {.dtype = DType::Fp4, .scale_bits = 8, .block_columns = 32}},
});

Error unknown_dtype(std::string_view flag, std::string_view name,
                    const std::vector<std::string>& known) {
  return {fmt::format("{} is '{}', which is not known", flag, name),
          fmt::format("{}choose from {}", did_you_mean(name, known), join(known))};
}

void set_cache_dtype(Graph& graph, DType dtype) {
  for (Tensor& tensor : graph.tensors) {
    if (tensor.kind == Kind::KvCache) tensor.format = {.dtype = dtype};
  }
  for (Node& node : graph.nodes) {
    if (auto* attention = std::get_if<Attention>(&node.detail)) attention->cache_dtype = dtype;
  }
}

// A quantised file's scales and Q/DQ ops are part of its graph, and converting would leave them in.
void refuse_quantized_file(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    if (!is_contraction(node.op) || node.auxiliary) continue;
    for (const TensorId id : node.inputs) {
      const Tensor& weight = graph.tensors[id];
      if (weight.kind != Kind::Weight || weight.shape.size() < 2) continue;
      if (bits(weight.format.dtype) < 16 && weight.format.dtype != DType::Bool) {
        throw Error("the model's weights are already quantised",
                    "leave --weight-dtype out, or give the model before quantisation");
      }
    }
  }
}

// The results of vocabulary heads. A config lists them as outputs; in a file they are last
// products that are as wide as an embedding table is long.
std::vector<bool> head_results(const Graph& graph) {
  std::vector<bool> heads(graph.tensors.size());
  if (!graph.is_flat()) {
    for (const TensorId id : graph.outputs) heads[graph.storage_of(id)] = true;
    return heads;
  }
  std::set<Count> vocabularies;
  for (const Node& node : graph.nodes) {
    for (const TensorId id : node.inputs) {
      const Tensor& table = graph.tensors[id];
      if (node.op == Op::Embedding && table.is_stored() && table.shape.size() == 2)
        vocabularies.insert(table.shape[0].size);
    }
  }
  const auto later = multiplied_later(graph);
  for (const Node& node : graph.nodes) {
    if (node.op != Op::Linear || node.outputs.empty()) continue;
    const Shape& shape = graph.tensors[node.outputs[0]].shape;
    heads[node.outputs[0]] = !later[node.outputs[0]] && !shape.empty() &&
                             shape.back().size != node.depth.size &&
                             vocabularies.contains(shape.back().size);
  }
  return heads;
}

// Recurrent layers, and experts that a file gathers before it multiplies, keep their format.
void warn_of_unconverted(Graph& graph) {
  std::vector<bool> skipped(graph.tensors.size());
  for (const Node& node : graph.nodes) {
    for (const TensorId id : node.inputs) {
      if (node.op == Op::Recurrent || (node.op == Op::Gather && graph.tensors[id].shape.size() > 2))
        skipped[graph.storage_of(id)] = true;
    }
  }
  Count left;
  for (TensorId id = 0; id < graph.tensors.size(); ++id) {
    const Tensor& weight = graph.tensors[id];
    if (skipped[id] && weight.kind == Kind::Weight && bits(weight.format.dtype) >= 16)
      left += bytes(weight, Step());
  }
  if (!left) return;
  graph.info.warnings.push_back(fmt::format(
      "--weight-dtype leaves {} of recurrent or gathered weights as they are", format_bytes(left)));
}

void convert_matrix(Graph& graph, TensorId id, const Node& reader, const Format& format) {
  Tensor& weight = graph.tensors[id];
  weight.format = format;
  if (!graph.is_flat() || !reader.depth.size || reader.op == Op::Experts) return;
  const Count count = Step().elements(weight.shape);
  if (count % reader.depth.size != 0 || !count) return;
  // The file's shape stays, so the scales, which run along the summed axis, are a lump sum.
  const Tensor matrix_form{.shape = {count / reader.depth.size, reader.depth.size},
                           .format = format};
  weight.format = {.dtype = format.dtype, .compute = format.compute};
  weight.format.lump_bytes = bytes(matrix_form, Step()) - bytes(weight, Step());
}

// Nodes name only one part of a concatenated weight. This converts the other parts with it.
void convert_joined(Graph& graph, const std::map<TensorId, const Node*>& readers,
                    const Format& format) {
  for (TensorId id = 0; id < graph.tensors.size(); ++id) {
    const auto whole = readers.find(graph.tensors[id].joined_to);
    if (whole != readers.end()) convert_matrix(graph, id, *whole->second, format);
  }
}

void warn_of_bodies(Graph& graph) {
  const auto moves_weights = [](const Node& node) {
    return node.get<Cost>() != nullptr && node.get<Cost>()->weight_bytes;
  };
  if (std::ranges::any_of(graph.nodes, moves_weights))
    graph.info.warnings.emplace_back(
        "--weight-dtype leaves the weights in loops and undecided branches as they are");
}

void run_in(Graph& graph, DType dtype) {
  for (Node& node : graph.nodes) rescale_carried_cost(node, graph.info.dtype, dtype);
  for (Tensor& tensor : graph.tensors) {
    const bool pinned = tensor.kind == Kind::State && tensor.format.dtype != graph.info.dtype;
    if (tensor.kind == Kind::Weight || (is_float(tensor.format.dtype) && !pinned)) {
      tensor.format = {.dtype = dtype};
    }
  }
  set_cache_dtype(graph, dtype);
  graph.info.dtype = dtype;
  graph.info.quantization.clear();
}

}  // namespace

Format weight_format(std::string_view name) {
  const auto dtype = find_dtype(name);
  const std::string wanted = canonical_name(dtype ? name_of(*dtype) : name);
  std::vector<std::string> known;
  for (const auto& [candidate, format] : named_formats) {
    if (candidate == wanted) return format;
    known.emplace_back(candidate);
  }
  throw unknown_dtype("--weight-dtype", name, known);
}

std::vector<Matrix> quantizable_matrices(const Graph& graph) {
  std::vector<bool> routes(graph.tensors.size());
  std::vector<bool> looked_up(graph.tensors.size());
  const std::vector<bool> heads = head_results(graph);
  for (const Node& node : graph.nodes) {
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const TensorId id = graph.storage_of(node.inputs[i]);
      if (node.op == Op::Experts && i > 0) routes[id] = true;
      if (node.op == Op::Embedding) looked_up[id] = true;
    }
  }
  std::vector<Matrix> matrices;
  for (NodeId at = 0; at < graph.nodes.size(); ++at) {
    const Node& node = graph.nodes[at];
    const bool convolves = node.op == Op::Conv || node.op == Op::ConvTranspose;
    const bool converts = node.op == Op::Linear || node.op == Op::Experts ||
                          (graph.is_flat() && (convolves || node.op == Op::MatMul));
    if (!converts || node.auxiliary || node.outputs.empty() || routes[node.outputs[0]]) continue;
    for (const TensorId id : node.inputs) {
      const Tensor& weight = graph.tensors[id];
      if (!weight.is_stored() || weight.shape.size() < 2 || looked_up[graph.storage_of(id)])
        continue;
      if (weight.shape[weight.shape.size() - 2].size == 1 && !convolves) continue;
      if (weight.sensitive) continue;
      matrices.push_back({id, at, heads[node.outputs[0]]});
    }
  }
  return matrices;
}

void set_weight_dtype(Graph& graph, std::string_view name) {
  const Format format = weight_format(name);
  if (graph.is_flat()) refuse_quantized_file(graph);
  if (bits(format.dtype) >= 16) return run_in(graph, format.dtype);
  warn_of_bodies(graph);
  graph.info.quantization = canonical_name(name);
  std::map<TensorId, const Node*> readers;
  for (const Matrix& matrix : quantizable_matrices(graph)) {
    const Node& node = graph.nodes[matrix.node];

    if (matrix.is_head || graph.blocks[graph.tensors[matrix.tensor].block].tower) continue;
    if (graph.info.quantization == "mxfp4" && node.op != Op::Experts) continue;
    for (const TensorId id : {matrix.tensor, graph.storage_of(matrix.tensor)})
      convert_matrix(graph, id, node, format);
    readers[graph.storage_of(matrix.tensor)] = &node;
  }
  convert_joined(graph, readers, format);
  if (readers.empty()) {
    graph.info.warnings.push_back(fmt::format(
        "--weight-dtype {} changes nothing: the model has no weights that it converts", name));
    graph.info.quantization.clear();
  } else if (graph.is_flat()) {
    warn_of_unconverted(graph);
  }
  if (!readers.empty() && !format.compute && graph.info.dtype == DType::Fp32) {
    graph.info.warnings.push_back(fmt::format(
        "--weight-dtype {} narrows the weights alone, and the arithmetic stays in fp32; for INT8 "
        "arithmetic on a board, use 'plan --precision DEVICE:int8'",
        name));
  }
}

void set_kv_dtype(Graph& graph, std::string_view name) {
  const std::vector<std::string> known{"fp32", "bf16", "fp16", "fp8", "int8", "fp4", "int4"};
  const auto dtype = find_dtype(name);
  if (!dtype || std::ranges::find(known, name_of(*dtype)) == known.end()) {
    if (const std::string ggml = canonical_name(name); ggml == "q8-0" || ggml == "q4-0")
      throw Error(fmt::format("--kv-dtype is '{}', which is llama.cpp's name", name),
                  fmt::format("give int{}; the launch line then has {}", ggml[1], name));
    throw unknown_dtype("--kv-dtype", name, known);
  }
  set_cache_dtype(graph, *dtype);
}

}  // namespace ridgeline
