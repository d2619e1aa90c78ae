#include "ridgeline/hf/decoder.hpp"
#include "ridgeline/hf/family.hpp"

namespace ridgeline::hf {
namespace {

Graph phi(const Config& config) {
  const Dimensions d = read_dimensions(config, {.vocab = 51200,
                                                .hidden = 2048,
                                                .ffn = 8192,
                                                .layers = 24,
                                                .heads = 32,
                                                .positions = 2048,
                                                .activation = Function::GeluTanh});
  AttentionSpec attention = d.classic_attention({.o = "self_attn.dense"});
  attention.rotated = read_rotated(config, d.head_size, 0.5);
  attention.qk_norm = config.flag("qk_layernorm", false) ? QkNorm::PerHead : QkNorm::None;
  attention.qk_norm_kind = layer_norm;
  Decoder decoder(config, d, {.layer = {layer_norm, Wiring::ParallelOneNorm}, .head_bias = true});
  decoder.add_all(read_windows(config, d.layers), attention, d.classic_mlp("mlp", "fc1", "fc2"));
  return decoder.finish();
}

Graph phi3(const Config& config) {
  const Dimensions d = read_dimensions(
      config,
      {.vocab = 32064, .hidden = 3072, .ffn = 8192, .layers = 32, .heads = 32, .positions = 4096});
  AttentionSpec attention = d.attention();
  attention.rotated = read_rotated(config, d.head_size, 1);
  attention.names = AttentionNames::fused("self_attn.qkv_proj", "self_attn.o_proj");
  MlpSpec mlp = d.mlp();
  mlp.names.gate = mlp.names.up = "gate_up_proj";
  config.ignore({"original_max_position_embeddings"});
  Decoder decoder(config, d);
  decoder.add_all(read_windows(config, d.layers), attention, mlp);
  return decoder.finish();
}

const Family phi_family("phi", phi);
const Family phi3_family("phi3", phi3);

}  // namespace
}  // namespace ridgeline::hf
