#include "ridgeline/checkpoint/slots.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "ridgeline/core/format.hpp"
#include "ridgeline/graph/restate.hpp"

namespace ridgeline::checkpoint {
namespace {

// By the end of a row's name: the names of its matrices, in order. The first that fits holds.
struct RowNames {
  std::string_view row;
  std::array<std::string_view, 4> matrices;
};

constexpr auto gguf_names = std::to_array<RowNames>({
    {"LM_Head", {"output"}},
    {"Router", {"ffn_gate_inp"}},
    {"SharedExp_Gate", {"ffn_gate_inp_shexp"}},
    {"RoutedExp_GateUp_Proj", {"ffn_gate_exps", "ffn_up_exps"}},
    {"RoutedExp_Up_Proj", {"ffn_up_exps"}},
    {"RoutedExp_Down_Proj", {"ffn_down_exps"}},
    {"SharedExp_GateUp_Proj", {"ffn_gate_shexp", "ffn_up_shexp"}},
    {"SharedExp_Up_Proj", {"ffn_up_shexp"}},
    {"SharedExp_Down_Proj", {"ffn_down_shexp"}},
    {"Latent_Down_Proj", {"ffn_latent_down"}},
    {"Latent_Up_Proj", {"ffn_latent_up"}},
    {"PerLayer - Context_Proj", {"per_layer_model_proj"}},
    {"PerLayer - Gate_Proj", {"inp_gate"}},
    {"PerLayer - Up_Proj", {"proj"}},
    {"Index_Q_Proj", {"indexer.attn_q_b"}},
    {"Index_K_Proj", {"indexer.attn_k"}},
    {"Index_Weight_Proj", {"indexer.proj"}},
    {"Q_Down_Proj", {"attn_q_a"}},
    {"Q_Up_Proj", {"attn_q_b"}},
    {"KV_Down_Proj", {"attn_kv_a_mqa"}},
    {"KV_Up_Proj", {"attn_kv_b"}},
    {"QKV_Proj", {"attn_q", "attn_k", "attn_v"}},
    {"KV_Proj", {"attn_k", "attn_v"}},
    {"Q_Proj", {"attn_q"}},
    {"O_Proj", {"attn_output"}},
    {"GateUp_Proj", {"ffn_gate", "ffn_up"}},
    {"Up_Proj", {"ffn_up"}},
    {"Down_Proj", {"ffn_down"}},
    {"DeltaNet - In_Proj", {"attn_qkv", "attn_gate"}},
    {"In_Proj", {"ssm_in", "ssm_in", "ssm_in"}},
    {"BA_Proj", {"ssm_ba", "ssm_ba"}},
    {"X_Proj", {"ssm_x"}},
    {"Dt_Proj", {"ssm_dt"}},
    {"Out_Proj", {"ssm_out"}},
});

bool is_matrix(const Tensor& tensor) {
  const auto is_long = [](const Dim& dim) { return dim.size > 1; };
  return std::ranges::count_if(tensor.shape, is_long) > 1 && !tensor.name.ends_with("bias");
}

std::string_view table_name(const Tensor& table) {
  if (contains_any(table.name, "pos wpe")) return "position_embd";
  if (contains(table.name, "type")) return "token_types";
  return contains(table.name, "per_layer") ? "per_layer_token_embd" : "token_embd";
}

std::string_view gguf_name(const Graph& graph, const Node& node,
                           const std::vector<TensorId>& matrices, std::size_t index) {
  const auto name_at = [&](std::size_t i) -> const auto& {
    return graph.tensors[matrices[i]].name;
  };
  if (node.op == Op::Embedding) return table_name(graph.tensors[matrices[index]]);
  if (node.op != Op::Linear && node.op != Op::Experts) return "";
  const auto names = std::ranges::find_if(
      gguf_names, [&](const RowNames& known) { return node.name.ends_with(known.row); });
  if (names == gguf_names.end() || index >= names->matrices.size()) return "";
  if (names->row == "QKV_Proj") {
    if (name_at(0) == name_at(matrices.size() - 1)) return "attn_qkv";
    if (matrices.size() == 4 && index > 0) --index;  // The query's matrix also holds a gate.
  }
  return names->matrices[index];
}

std::vector<std::vector<Slot>> slots_of_blocks(const Graph& graph) {
  std::vector<std::vector<Slot>> blocks(graph.blocks.size());
  std::vector<bool> listed(graph.tensors.size());
  const auto is_open = [&](TensorId id) {
    return !listed[id] && graph.tensors[id].is_stored() && graph.tensors[id].view_of == no_tensor;
  };
  const auto list = [&](TensorId id, NodeId node, std::string_view name) {
    if (!is_open(id)) return;
    listed[id] = true;
    const Tensor& tensor = graph.tensors[id];
    const Count values = tensor.values ? tensor.values : elements(tensor, Step());
    if (values) blocks[tensor.block].push_back({id, 0, node, values, is_matrix(tensor), name});
  };
  for (NodeId at = 0; at < graph.nodes.size(); ++at) {
    const Node& node = graph.nodes[at];
    std::vector<TensorId> matrices;
    for (const TensorId id : node.inputs) {
      if (is_open(id) && is_matrix(graph.tensors[id])) matrices.push_back(id);
    }
    for (std::size_t i = 0; i < matrices.size(); ++i)
      list(matrices[i], at, gguf_name(graph, node, matrices, i));
    for (const TensorId id : node.inputs) list(id, at, "");
  }
  for (TensorId id = 0; id < graph.tensors.size(); ++id) list(id, no_node, "");
  return blocks;
}

// A format in which `tensor` takes exactly `stored` bytes, as near to `format` as that allows.
// Bytes that it does not explain become scales, which are split among devices with the values.
Format fitted(Tensor tensor, const Format& format, Count stored) {
  const auto bytes_in = [&](const Format& tried) {
    tensor.format = tried;
    return bytes(tensor, Step());
  };
  if (bytes_in(format) == stored) return format;
  Format plain{.dtype = format.dtype, .compute = format.compute, .ggml_type = format.ggml_type};
  for (const DType narrower : {DType::Fp16, DType::Int8, DType::Int4, DType::Int2, DType::Int1}) {
    if (bytes_in(plain) > stored) plain.dtype = narrower;
  }
  constexpr int group = 32;
  Format result = format;
  if (bytes_in(format) > stored || (format.scale_bits == 0 && bits(format.dtype) < 16)) {
    const Count spare = stored - min(stored, bytes_in(plain));
    const Count per_group = 8 * group * spare / max(elements(tensor, Step()), 1);
    result = plain;
    result.scale_bits = static_cast<std::uint8_t>(min(per_group, 255).value());
    result.block_columns = result.scale_bits > 0 ? group : 0;
    if (bytes_in(result) > stored) result = plain;
  }
  result.lump_bytes += stored - min(stored, bytes_in(result));
  return result;
}

// One tensor for all the weights of each use, in the last block, or in a tower of their own.
void add_others(Graph& graph, const std::vector<StoredWeight>& others) {
  std::map<std::pair<bool, Use>, std::pair<Count, Count>> sums;
  for (const StoredWeight& weight : others) {
    auto& [values, size] = sums[{weight.in_tower && weight.use == Use::Parameter, weight.use}];
    values += weight.values;
    size += weight.bytes;
  }
  const auto add_block = [&](bool tower) {
    const auto end = static_cast<NodeId>(graph.nodes.size());
    graph.blocks.push_back({.begin = end, .end = end, .tower = tower});
    const auto block = static_cast<std::uint32_t>(graph.blocks.size() - 1);
    graph.layers.insert(graph.layers.begin(), Layer{block});
    return block;
  };
  const bool ends_alone =
      !graph.layers.empty() && graph.block_counts()[graph.layers.back().block] == 1;
  const std::uint32_t last = ends_alone ? graph.layers.back().block : add_block(false);
  for (const auto& [kind, sum] : sums) {
    const auto& [in_tower, use] = kind;
    if (!sum.second) continue;
    Tensor tensor{.name = "other_weights",
                  .shape = {max(sum.first, 1)},
                  .kind = use == Use::Parameter && sum.first ? Kind::Weight : Kind::Buffer,
                  .block = in_tower ? add_block(true) : last,
                  .unused_share = use == Use::Spare ? 1.0 : 0.0};
    tensor.format = fitted(tensor, {.dtype = graph.info.dtype}, sum.second);
    graph.add(std::move(tensor));
  }
}

}  // namespace

std::vector<Slot> slots_of(const Graph& graph) {
  const auto blocks = slots_of_blocks(graph);
  std::vector<Slot> slots;
  for (std::size_t layer = 0; layer < graph.layers.size(); ++layer) {
    for (const Slot& slot : blocks[graph.layers[layer].block])
      slots.emplace_back(slot).layer = layer;
  }
  return slots;
}

void fill(const Graph& graph, std::span<Slot* const> slots, const StoredWeight& weight) {
  Count values;
  for (const Slot* slot : slots) values += slot->values;
  Count left = weight.bytes;
  for (Slot* slot : slots) {
    const Count share = Count(static_cast<std::int64_t>(
        __extension__ static_cast<__int128>(left.value()) * slot->values.value() / values.value()));
    left -= share;
    values -= slot->values;
    // What the config declares also says how the scales are laid out, and what is computed in.
    const Tensor& tensor = graph.tensors[slot->tensor];
    const bool as_declared =
        weight.is_quantized() && bits(tensor.format.dtype) == bits(weight.format.dtype);
    slot->format = fitted(tensor, as_declared ? tensor.format : weight.format, share);
  }
}

Graph stored_as(const Graph& graph, const std::vector<Slot>& slots,
                const std::vector<StoredWeight>& others) {
  std::vector<std::vector<Restatement>> layers(graph.layers.size());
  for (const Slot& slot : slots) {
    layers[slot.layer].push_back({.tensor = slot.tensor,
                                  .format = slot.format.value_or(graph.tensors[slot.tensor].format),
                                  .is_absent = !slot.format && slot.tied_to == no_tensor,
                                  .tied_to = slot.tied_to});
  }
  Graph result = restate(graph, layers);
  if (!others.empty()) add_others(result, others);
  return result;
}

Graph weights_alone(const std::vector<StoredWeight>& weights) {
  Graph graph;
  graph.info.dtype = usual_float_type(weights).value_or(DType::Fp16);
  add_others(graph, weights);
  return graph;
}

}  // namespace ridgeline::checkpoint
