// GPT-2 and its descendants: LayerNorm, biases, and an MLP without a gate.
#include "ridgeline/hf/decoder.hpp"
#include "ridgeline/hf/family.hpp"

namespace ridgeline::hf {
namespace {

Graph gpt2_like(const Config& original, bool multi_query) {
  const Config config = original.with_alias("hidden_size", "n_embd")
                            .with_alias("num_hidden_layers", "n_layer")
                            .with_alias("num_attention_heads", "n_head")
                            .with_alias("max_position_embeddings", "n_positions");
  Dimensions d = read_dimensions(config, {.vocab = 50257,
                                          .hidden = 768,
                                          .layers = 12,
                                          .heads = 12,
                                          .positions = 1024,
                                          .tied = true,
                                          .grouped = false});
  d.ffn = config.count("n_inner", 4 * d.hidden);
  d.activation = read_activation(config, "activation_function", Function::GeluTanh);
  if (multi_query) d.kv_heads = 1;
  Decoder decoder(
      config, d,
      {.layer = {layer_norm}, .layers_path = "transformer.h.{}", .position_rows = d.positions});
  decoder.add_all({d.classic_attention(AttentionNames::fused("attn.c_attn", "attn.c_proj")),
                   d.classic_mlp("mlp", "c_fc", "c_proj")});
  return decoder.finish();
}

Graph gpt2(const Config& config) { return gpt2_like(config, false); }

Graph gpt_bigcode(const Config& config) {
  config.ignore({"num_key_value_heads"});
  return gpt2_like(config, config.flag("multi_query", true));
}

Graph starcoder2(const Config& config) {
  const Dimensions d = read_dimensions(config, {.vocab = 49152,
                                                .hidden = 3072,
                                                .ffn = 12288,
                                                .layers = 30,
                                                .heads = 24,
                                                .kv_heads = 2,
                                                .positions = 4096,
                                                .tied = true,
                                                .activation = Function::GeluTanh});
  AttentionSpec attention = d.attention();
  MlpSpec mlp = d.classic_mlp("mlp", "c_fc", "c_proj");
  attention.qkv_bias = attention.out_bias = mlp.bias = config.flag("use_bias", true);
  config.ignore({"mlp_type", "norm_type"});
  Decoder decoder(config, d, {.layer = {layer_norm}});
  decoder.add_all(read_windows(config, d.layers), attention, mlp);
  return decoder.finish();
}

Graph gpt_neox(const Config& config) {
  const Dimensions d = read_dimensions(config, {.vocab = 50432,
                                                .hidden = 6144,
                                                .ffn = 24576,
                                                .layers = 44,
                                                .heads = 64,
                                                .positions = 2048,
                                                .activation = Function::Gelu,
                                                .grouped = false});
  AttentionSpec attention = with_attention_bias(d.attention(), config, true);
  attention.rotated =
      read_rotated(config.with_alias("partial_rotary_factor", "rotary_pct"), d.head_size, 0.25);
  attention.names = AttentionNames::fused("attention.query_key_value", "attention.dense");
  config.ignore({"rotary_emb_base"});
  const Wiring wiring =
      config.flag("use_parallel_residual", true) ? Wiring::Parallel : Wiring::PreNorm;
  Decoder decoder(config, d, {.layer = {layer_norm, wiring}, .layers_path = "gpt_neox.layers.{}"});
  decoder.add_all({attention, d.classic_mlp("mlp", "dense_h_to_4h", "dense_4h_to_h")});
  return decoder.finish();
}

Graph opt(const Config& config) {
  Dimensions d = read_dimensions(config, {.vocab = 50272,
                                          .hidden = 768,
                                          .layers = 12,
                                          .heads = 12,
                                          .positions = 2048,
                                          .tied = true,
                                          .grouped = false});
  d.ffn = config.dimension("ffn_dim", 3072);
  d.activation = read_activation(config, "activation_function", Function::Relu);
  AttentionSpec attention = d.classic_attention({.o = "self_attn.out_proj"});
  MlpSpec mlp = d.classic_mlp("", "fc1", "fc2");
  attention.qkv_bias = attention.out_bias = mlp.bias = config.flag("enable_bias", true);
  const bool affine = config.flag("layer_norm_elementwise_affine", true);
  const bool before = config.flag("do_layer_norm_before", true);
  Decoder decoder(config, d,
                  {.layer = {{Function::LayerNorm, affine, affine},
                             before ? Wiring::PreNorm : Wiring::PostNorm},
                   .layers_path = "model.decoder.layers.{}",
                   .position_rows = d.positions + 2,
                   .embedding_width = config.count("word_embed_proj_dim", d.hidden),
                   .final_norm = before && !config.flag("_remove_final_layer_norm", false)});
  decoder.add_all({attention, mlp});
  return decoder.finish();
}

const Family gpt2_family("gpt2", gpt2);
const Family gpt_bigcode_family("gpt_bigcode", gpt_bigcode);
const Family starcoder2_family("starcoder2", starcoder2);
const Family gpt_neox_family("gpt_neox", gpt_neox);
const Family opt_family("opt", opt);

}  // namespace
}  // namespace ridgeline::hf
