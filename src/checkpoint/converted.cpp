#include "ridgeline/checkpoint/converted.hpp"

#include <algorithm>
#include <utility>

#include "ridgeline/checkpoint/gguf_config.hpp"
#include "ridgeline/checkpoint/matching.hpp"
#include "ridgeline/core/format.hpp"
#include "ridgeline/core/units.hpp"

namespace ridgeline::checkpoint {
namespace {

// The tensors that llama.cpp's converter would write, and the slot that each belongs to.
class Conversion {
 public:
  Conversion(const Graph& graph, const Json& config)
      : graph_(graph), config_(config), slots_(slots_of(graph)) {
    facts_.architecture = architecture_of(graph.info.family, config["model_type"].text_or(""));
    for (Slot& slot : slots_) {
      const Tensor& tensor = graph.tensors[slot.tensor];
      if (!graph.blocks[tensor.block].tower) {
        add_slot(slot);
      } else {
        slot.format = tensor.format;
        tower_bytes_ += bytes(tensor, Step());
      }
    }
    read_facts();
    add_rope_factors();
    if (contains_any(facts_.architecture, "glm4moe glm-dsa exaone-moe")) add_prediction_layers();
  }

  Graph stored_in(const Mix& mix) {
    quantize(tensors_, mix, facts_);
    std::vector<StoredWeight> others;
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      StoredWeight weight{.name = tensors_[i].name,
                          .format = tensors_[i].format,
                          .values = tensors_[i].elements(),
                          .bytes = tensors_[i].bytes,
                          .use = places_[i].use};
      for (; i + 1 < tensors_.size() && places_[i + 1].continues; ++i) {
        weight.bytes += tensors_[i + 1].bytes;
        if (bits(tensors_[i + 1].format.dtype) < bits(weight.format.dtype))
          weight.format = tensors_[i + 1].format;
      }
      if (places_[i].slots.empty()) {
        others.push_back(std::move(weight));
      } else {
        fill(graph_, places_[i].slots, weight);
      }
    }
    Graph result = stored_as(graph_, slots_, others);
    mark_as_gguf(result, mix.name);
    result.info.spare_layers = predicting_;
    warn(result.info, mix);
    return result;
  }

 private:
  struct Place {
    std::vector<Slot*> slots = {};
    Use use = Use::Parameter;
    bool continues = false;  // It is the second part of the slot of the tensor before it.
  };

  void add(std::string name, std::vector<Count> shape, Place place) {
    tensors_.push_back({std::move(name), std::move(shape)});
    places_.push_back(std::move(place));
  }

  const Attention* attention_of(std::size_t layer) const {
    for (const Node& node : graph_.nodes_of(graph_.blocks[graph_.layers[layer].block])) {
      if (node.op == Op::Attention) return node.get<Attention>();
    }
    return nullptr;
  }

  void add_slot(Slot& slot) {
    const Tensor& tensor = graph_.tensors[slot.tensor];
    const auto number = layer_number(graph_, slot);
    const std::string prefix = number ? fmt::format("blk.{}.", *number) : "";
    if (number) facts_.layers = max(facts_.layers, *number + 1);
    const Op op = slot.node == no_node ? Op::Opaque : graph_.nodes[slot.node].op;
    if (!slot.is_matrix || (op != Op::Linear && op != Op::Experts && op != Op::Embedding))
      return add(prefix + "vector", {slot.values}, {{&slot}});

    const std::string name = fmt::format(
        "{}{}.weight", prefix, slot.gguf_name.empty() ? within_layer(tensor.name) : slot.gguf_name);
    std::vector<Count> shape;
    for (const Dim& dim : tensor.shape) shape.push_back(dim.size);
    const Attention* attention = attention_of(slot.layer);
    if (slot.gguf_name == "attn_kv_b" && attention != nullptr &&
        facts_.architecture != "minicpm3") {
      const Count heads = attention->heads.size;
      const Count keys = shape[0] / heads - attention->value_size;
      add(prefix + "attn_k_b.weight", {heads, shape[1], keys}, {{&slot}});
      return add(prefix + "attn_v_b.weight", {heads, attention->value_size, shape[1]},
                 {.slots = {&slot}, .continues = true});
    }
    if (!tensors_.empty() && tensors_.back().name == name && shape.size() == 2 &&
        places_.back().slots[0]->node == slot.node && tensors_.back().shape.back() == shape[1]) {
      tensors_.back().shape[0] += shape[0];  // The rest of a fused matrix.
      return places_.back().slots.push_back(&slot);
    }
    add(name, std::move(shape), {{&slot}});
    if (slot.gguf_name == "ffn_gate_inp" && balances_experts())
      add(prefix + "exp_probs_b.bias", {tensor.shape[0].size}, {.use = Use::Buffer});
  }

  bool balances_experts() const {
    if (facts_.architecture == "deepseek2")
      return !contains(graph_.info.family, "v2") && graph_.info.family != "mistral4";
    return std::ranges::count(split("deepseek32 glm4moe glm-dsa dots1 minimax-m2 nemotron_h_moe "
                                    "exaone-moe kimi-linear lfm2moe mimo2",
                                    ' '),
                              facts_.architecture) > 0;
  }

  void read_facts() {
    for (const Node& node : graph_.nodes) {
      if (const auto* routing = node.get<Routing>()) facts_.experts = routing->experts;
    }
    // Most hybrids list their KV heads by layer. Those with a delta network give one number.
    const bool lists_heads = !contains_any(facts_.architecture, "qwen3next qwen35");
    for (std::size_t layer = 0; layer < graph_.layers.size(); ++layer) {
      const Block& block = graph_.blocks[graph_.layers[layer].block];
      if (block.tower || block.stack.empty()) continue;
      if (const Attention* attention = attention_of(layer)) {
        const bool shares_one = attention->latent && facts_.architecture != "minicpm3";
        facts_.heads_per_kv_head =
            attention->heads.size / (shares_one ? 1 : attention->kv_heads.size);
        return;
      }
      if (lists_heads) return;
    }
  }

  // The converter stores the factors by which some kinds of RoPE scale each frequency.
  void add_rope_factors() {
    const Json rope =
        config_["rope_scaling"] ? config_["rope_scaling"] : config_["rope_parameters"];
    if (!rope.is_object()) return;
    const std::string kind = canonical_name(rope["rope_type"].text_or(rope["type"].text_or("")));
    const int tables = kind == "llama3" ? 1 : kind == "longrope" || kind == "su" ? 2 : 0;
    const auto turns = std::ranges::find_if(
        graph_.nodes, [](const Node& node) { return node.get<Rotation>() != nullptr; });
    if (tables > 0 && turns != graph_.nodes.end())
      add("rope_freqs.weight", {tables * turns->get<Rotation>()->rotated / 2},
          {.use = Use::Buffer});
  }

  // Each is one more layer like the last, with an input projection, a table and a head.
  void add_prediction_layers() {
    predicting_ = config_["num_nextn_predict_layers"].count_or(0, 0);
    limits::config_layers.check(predicting_, "num_nextn_predict_layers");
    const auto table = std::ranges::find(tensors_, "token_embd.weight", &StoredTensor::name);
    if (table == tensors_.end() || !facts_.layers) return;
    const std::vector<Count> words = table->shape;
    const Count width = words.back();
    const std::string last = fmt::format("blk.{}.", facts_.layers - 1);
    const std::size_t own = tensors_.size();
    for (Count i; i < predicting_; i += 1) {
      const std::string prefix =
          fmt::format("blk.{}.", std::exchange(facts_.layers, facts_.layers + 1));
      const Place spare{.use = Use::Spare};
      for (std::size_t t = 0; t < own; ++t) {
        if (tensors_[t].name.starts_with(last))
          add(prefix + tensors_[t].name.substr(last.size()), tensors_[t].shape, spare);
      }
      add(prefix + "nextn.eh_proj.weight", {width, 2 * width}, spare);
      add(prefix + "nextn.norms", {3 * width}, spare);
      if (facts_.architecture != "glm4moe") continue;
      add(prefix + "nextn.embed_tokens.weight", words, spare);
      add(prefix + "nextn.shared_head_head.weight", words, spare);
    }
  }

  void warn(ModelInfo& info, const Mix& mix) const {
    if (facts_.architecture.empty()) {
      info.warnings.push_back(
          fmt::format("how llama.cpp converts a {} model, if it does, is not known; {} follows its "
                      "general rules",
                      info.family, mix.name));
    }
    if (tower_bytes_) {
      info.warnings.push_back(
          fmt::format("{} bytes of the weights are image or audio encoders, in 16 bits; llama.cpp "
                      "keeps them in an mmproj "
                      "file of their own",
                      format_exact(tower_bytes_)));
    }
    if (predicting_ && facts_.architecture == "glm4moe") {
      info.warnings.emplace_back(
          "the unused prediction layer is counted with its own table and head, as GLM-4.5 has it; "
          "later checkpoints leave those two out");
    }
  }

  const Graph& graph_;
  const Json& config_;
  std::vector<Slot> slots_;
  std::vector<StoredTensor> tensors_;
  std::vector<Place> places_;
  MixFacts facts_;
  Count tower_bytes_;
  Count predicting_;
};

}  // namespace

Graph converted_to(const Mix& mix, const Graph& graph, const Json& config) {
  const Json text = config["text_config"].is_object() ? config["text_config"] : config;
  return Conversion(graph, text).stored_in(mix);
}

void mark_as_gguf(Graph& graph, std::string_view mix) {
  graph.info.quantization = mix.empty() ? "gguf" : fmt::format("gguf {}", mix);
  for (Tensor& tensor : graph.tensors) {
    if (tensor.kind == Kind::State) tensor.format = {.dtype = DType::Fp32};
  }
}

}  // namespace ridgeline::checkpoint
