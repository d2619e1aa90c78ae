#include "ridgeline/hf/decoder.hpp"
#include "ridgeline/hf/family.hpp"

namespace ridgeline::hf {
namespace {

constexpr Dimensions mistral_defaults{.vocab = 32000,
                                      .hidden = 4096,
                                      .ffn = 14336,
                                      .layers = 32,
                                      .heads = 32,
                                      .kv_heads = 8,
                                      .positions = 131072};

Graph mistral(const Config& config) {
  const Dimensions d = read_dimensions(config, mistral_defaults);
  Decoder decoder(config, d);
  decoder.add_all(read_windows(config, d.layers, 4096), d.attention(), d.mlp());
  return decoder.finish();
}

ExpertsSpec read_mixtral_experts(const Config& config, const Dimensions& d, Count total,
                                 Count per_token) {
  MlpSpec expert = d.mlp();
  expert.names = {.gate = "w1", .up = "w3", .down = "w2"};
  return {.total =
              config.with_alias("num_experts", "num_local_experts").dimension("num_experts", total),
          .per_token = config.dimension("num_experts_per_tok", per_token),
          .expert = expert,
          .module = "block_sparse_moe"};
}

Graph mixtral(const Config& config) {
  const Dimensions d = read_dimensions(config, mistral_defaults);
  Decoder decoder(config, d);
  decoder.add_all(read_windows(config, d.layers), d.attention(),
                  read_mixtral_experts(config, d, 8, 2));
  return decoder.finish();
}

// Mixtral with partial RoPE and norms across all of Q and K.
Graph minimax_m2(const Config& config) {
  const Dimensions d = read_dimensions(config, {.vocab = 200064,
                                                .hidden = 3072,
                                                .ffn = 1536,
                                                .layers = 62,
                                                .heads = 48,
                                                .kv_heads = 8,
                                                .head_size = 128,
                                                .positions = 196608});
  AttentionSpec attention = d.attention();
  attention.qk_norm = QkNorm::FullWidth;
  attention.rotated =
      min(d.head_size, config.count("rotary_dim", read_rotated(config, d.head_size, 1)));
  config.ignore({"attn_type_list", "qk_norm_type", "use_qk_norm", "use_routing_bias"});
  Decoder decoder(config, d);
  decoder.add_all(read_windows(config, d.layers), attention,
                  read_mixtral_experts(config, d, 256, 8));
  return decoder.finish();
}

const Family mistral_family("mistral", mistral);
const Family mixtral_family("mixtral", mixtral);
const Family minimax_m2_family("minimax_m2", minimax_m2);

}  // namespace
}  // namespace ridgeline::hf
