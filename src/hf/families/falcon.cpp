// BLOOM, and Falcon, which grew out of it.
#include "ridgeline/hf/decoder.hpp"
#include "ridgeline/hf/family.hpp"

namespace ridgeline::hf {
namespace {

constexpr auto bloom_names =
    AttentionNames::fused("self_attention.query_key_value", "self_attention.dense");

Dimensions read_bloom_dimensions(const Config& config, Dimensions defaults) {
  defaults.tied = true;
  defaults.grouped = false;
  config.ignore({"apply_residual_connection_post_layernorm"});
  Dimensions d = read_dimensions(config.with_override("hidden_size", "n_embed")
                                     .with_alias("num_hidden_layers", "n_layer")
                                     .with_alias("num_attention_heads", "n_head"),
                                 defaults);
  d.ffn = 4 * d.hidden;
  return d;
}

Graph bloom(const Config& config) {
  Dimensions d =
      read_bloom_dimensions(config, {.vocab = 250880, .hidden = 64, .layers = 2, .heads = 8});
  d.activation = Function::GeluTanh;  // Whatever "hidden_act" says.
  Decoder decoder(
      config, d,
      {.layer = {layer_norm}, .layers_path = "transformer.h.{}", .embedding_norm = true});
  decoder.add_all(
      {d.classic_attention(bloom_names), d.classic_mlp("mlp", "dense_h_to_4h", "dense_4h_to_h")});
  return decoder.finish();
}

Graph falcon(const Config& config) {
  Dimensions d = read_bloom_dimensions(
      config, {.vocab = 65024, .hidden = 4544, .layers = 32, .heads = 71, .positions = 2048});
  d.ffn = config.count("ffn_hidden_size", d.ffn);
  d.activation = read_activation(config, "activation", Function::Gelu);
  const bool new_decoder = config.flag("new_decoder_architecture", false);
  const Count kv_heads = config.count("num_kv_heads", d.heads);
  const bool multi_query = config.flag("multi_query", true);
  d.kv_heads = new_decoder ? kv_heads : multi_query ? 1 : d.heads;

  AttentionSpec attention = d.classic_attention(bloom_names);
  MlpSpec mlp = d.classic_mlp("mlp", "dense_h_to_4h", "dense_4h_to_h");
  attention.qkv_bias = attention.out_bias = mlp.bias = config.flag("bias", false);
  if (!config.flag("alibi", false)) attention.rotated = d.head_size;
  const bool two_norms = config.count("num_ln_in_parallel_attn", new_decoder ? 2 : 1) == 2;
  const Wiring wiring = !config.flag("parallel_attn", true) ? Wiring::PreNorm
                        : two_norms                         ? Wiring::Parallel
                                                            : Wiring::ParallelOneNorm;
  Decoder decoder(config, d, {.layer = {layer_norm, wiring}, .layers_path = "transformer.h.{}"});
  decoder.add_all({attention, mlp});
  return decoder.finish();
}

const Family bloom_family("bloom", bloom);
const Family falcon_family("falcon", falcon);

}  // namespace
}  // namespace ridgeline::hf
