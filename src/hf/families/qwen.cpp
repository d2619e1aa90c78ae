#include "ridgeline/hf/families/qwen.hpp"

#include "ridgeline/hf/family.hpp"

namespace ridgeline::hf {
namespace {

constexpr Dimensions qwen_defaults{.vocab = 151936,
                                   .hidden = 4096,
                                   .ffn = 22016,
                                   .layers = 32,
                                   .heads = 32,
                                   .kv_heads = 32,
                                   .positions = 32768};

Count qwen_window(const Config& config) {
  const Count window = config.count_or_none("sliding_window", 4096);
  return config.flag("use_sliding_window", false) ? window : 0;
}

Graph qwen_dense(const Config& config, const Dimensions& d, const AttentionSpec& attention,
                 Count full_layers) {
  const Count first = config.count_or_none("max_window_layers", full_layers);
  Decoder decoder(config, d);
  decoder.add_all(
      read_windows(config, d.layers, qwen_window(config), [&](Count i) { return i >= first; }),
      attention, d.mlp());
  return decoder.finish();
}

Graph qwen_sparse(const Config& config, const Dimensions& d, const AttentionSpec& attention,
                  const ExpertsSpec& experts, const std::vector<Count>& windows) {
  Decoder decoder(config, d);
  for (std::size_t i = 0; i < windows.size(); ++i) {
    decoder.add({with_window(attention, windows[i]), qwen_ffn(config, d, experts, i)});
  }
  return decoder.finish();
}

AttentionSpec qwen2_attention(const Dimensions& d, bool bias = true) {
  AttentionSpec attention = d.attention();
  attention.qkv_bias = bias;
  return attention;
}

Graph qwen2(const Config& config) {
  const Dimensions d = read_dimensions(config, qwen_defaults);
  return qwen_dense(config, d, qwen2_attention(d), 28);
}

Dimensions read_qwen3_dimensions(const Config& config, Count positions) {
  Dimensions d = qwen_defaults;
  d.head_size = 128;
  d.positions = positions;
  return read_dimensions(config, d);
}

Graph qwen3(const Config& config) {
  const Dimensions d = read_qwen3_dimensions(config, 32768);
  return qwen_dense(config, d, read_qwen3_attention(config, d), 28);
}

Graph qwen2_moe(const Config& config) {
  const Dimensions d = read_dimensions(config, {.vocab = 151936,
                                                .hidden = 2048,
                                                .ffn = 5632,
                                                .layers = 24,
                                                .heads = 16,
                                                .kv_heads = 16,
                                                .positions = 32768});
  const Count last = config.count_or_none("max_window_layers", 28);
  return qwen_sparse(config, d, qwen2_attention(d, config.flag("qkv_bias", true)),
                     read_qwen_experts(config, d, 60, 4, 1408, 5632),
                     read_windows(config, d.layers, qwen_window(config),
                                  [&](Count i) { return i % 2 == 0 && i < last; }));
}

Graph qwen3_moe(const Config& config) {
  const Dimensions d = read_dimensions(config, {.vocab = 151936,
                                                .hidden = 2048,
                                                .ffn = 6144,
                                                .layers = 24,
                                                .heads = 32,
                                                .kv_heads = 4,
                                                .positions = 32768});
  config.ignore({"max_window_layers"});
  return qwen_sparse(
      config, d, read_qwen3_attention(config, d), read_qwen_experts(config, d, 128, 8, 768),
      read_windows(config, d.layers, qwen_window(config), [](Count) { return true; }));
}

const Family qwen2_family("qwen2", qwen2);
const Family qwen3_family("qwen3", qwen3);
const Family qwen2_moe_family("qwen2_moe", qwen2_moe);
const Family qwen3_moe_family("qwen3_moe", qwen3_moe);
const Family qwen2_vl_text_family("qwen2_vl_text", qwen2_vl_text);
const Family qwen2_5_vl_text_family("qwen2_5_vl_text", qwen2_vl_text);
const Family qwen3_vl_text_family("qwen3_vl_text", qwen3_vl_text);
const Family qwen3_vl_moe_text_family("qwen3_vl_moe_text", qwen3_vl_moe_text);

}  // namespace

ExpertsSpec read_qwen_experts(const Config& config, const Dimensions& d, Count total,
                              Count per_token, Count width, Count shared_width) {
  const Config aliased = config.with_alias("num_local_experts", "num_experts");
  const Json count = aliased["num_local_experts"];  // 0 makes every layer dense.
  ExpertsSpec experts{
      .total = count ? count.count(0) : aliased.dimension("num_local_experts", total),
      .per_token = config.dimension("num_experts_per_tok", per_token),
      .expert = {.width = config.dimension("moe_intermediate_size", width),
                 .activation = d.activation}};
  if (shared_width) {
    experts.shared =
        MlpSpec{.width = config.count_or_none("shared_expert_intermediate_size", shared_width),
                .activation = d.activation,
                .names = {.module = "mlp.shared_expert"}};
    experts.shared_gate = true;
  }
  return experts;
}

Sublayer qwen_ffn(const Config& config, const Dimensions& d, const ExpertsSpec& experts,
                  Count layer) {
  const bool in_step = (layer + 1) % config.count("decoder_sparse_step", 1) == 0;
  if (!config.lists("mlp_only_layers", layer) && in_step && experts.total) return experts;
  return d.mlp();
}

AttentionSpec read_qwen3_attention(const Config& config, const Dimensions& d) {
  AttentionSpec attention = with_attention_bias(d.attention(), config);
  attention.qk_norm = QkNorm::PerHead;
  return attention;
}

Graph qwen2_vl_text(const Config& config) {
  Dimensions d = read_dimensions(config, {.vocab = 152064,
                                          .hidden = 8192,
                                          .ffn = 29568,
                                          .layers = 80,
                                          .heads = 64,
                                          .kv_heads = 8,
                                          .positions = 32768});
  d.head_size = max(1, d.hidden / d.heads);  // "head_dim" sizes only the RoPE table here.
  return qwen_dense(config, d, qwen2_attention(d), 80);
}

Graph qwen3_vl_text(const Config& config) {
  const Dimensions d = read_qwen3_dimensions(config, 128000);
  config.ignore({"max_window_layers"});
  Decoder decoder(config, d);
  decoder.add_all(read_windows(config, d.layers), read_qwen3_attention(config, d), d.mlp());
  return decoder.finish();
}

Graph qwen3_vl_moe_text(const Config& config) {
  const Dimensions d = read_dimensions(config, {.vocab = 151936,
                                                .hidden = 2048,
                                                .ffn = 5632,
                                                .layers = 24,
                                                .heads = 16,
                                                .kv_heads = 16,
                                                .positions = 128000,
                                                .tied = true});
  return qwen_sparse(config, d, read_qwen3_attention(config, d),
                     read_qwen_experts(config, d, 60, 4, 1408), read_windows(config, d.layers));
}

}  // namespace ridgeline::hf
