#include "ridgeline/hf/family.hpp"
#include "ridgeline/hf/vision.hpp"

namespace ridgeline::hf {
namespace {

AttentionSpec read_llama4_attention(const Config& config, const Dimensions& d, bool rope,
                                    bool chunked) {
  AttentionSpec attention = with_attention_bias(d.attention(), config);
  if (!rope) attention.rotated = 0;
  if (config.flag("use_qk_norm", true) && rope) attention.qk_norm = QkNorm::InRope;
  if (const Count chunk = config.count_or_none("attention_chunk_size", 8192); chunk && chunked) {
    attention.mask = Mask::Chunked;
    attention.window = chunk;
  }
  return attention;
}

Graph llama4_text(const Config& config) {
  const Dimensions d = read_dimensions(config, {.vocab = 202048,
                                                .hidden = 5120,
                                                .ffn = 8192,
                                                .layers = 48,
                                                .heads = 40,
                                                .kv_heads = 8,
                                                .head_size = 128,
                                                .positions = 131072});
  const ExpertsSpec experts{.total = config.dimension("num_local_experts", 16),
                            .per_token = config.dimension("num_experts_per_tok", 1),
                            .expert = d.mlp(),
                            .shared = MlpSpec{.width = d.ffn,
                                              .activation = d.activation,
                                              .names = {.module = "feed_forward.shared_expert"}},
                            .module = "feed_forward"};
  const MlpSpec dense{.width = config.count("intermediate_size_mlp", 16384),
                      .activation = d.activation,
                      .names = {.module = "feed_forward"},
                      .row_prefix = "NonMoE_"};
  const Count moe_step = config.count("interleave_moe_layer_step", 1);
  const Count nope_step = config.count("no_rope_layer_interval", 4);
  const auto rope_flags = config["no_rope_layers"].items();  // Despite its name, 1 means RoPE.
  if (!rope_flags.empty() && rope_flags.size() < d.layers) {
    throw config["no_rope_layers"].unexpected("a list with one entry per layer");
  }
  const auto types =
      read_layer_types(config, "layer_types", d.layers, {LayerType::Full, LayerType::Chunked});
  config.ignore({"attn_temperature_tuning"});
  if (config.json()["nope_layer_interval"].count_or(nope_step) == nope_step)
    config.ignore({"nope_layer_interval"});

  Decoder decoder(config, d);
  for (std::size_t i = 0; i < d.layers; ++i) {
    const bool rope = rope_flags.empty() ? (i + 1) % nope_step != 0 : rope_flags[i].integer() != 0;
    const bool sparse =
        config["moe_layers"] ? config.lists("moe_layers", i) : (i + 1) % moe_step == 0;
    decoder.add({read_llama4_attention(config, d, rope,
                                       types.empty() ? rope : types[i] == LayerType::Chunked),
                 sparse ? Sublayer(experts) : dense});
  }
  return decoder.finish();
}

// One "image" is one tile: the processor cuts a large picture into several.
Graph llama4_vision(const Config& config, Count text_width) {
  const Dimensions d = read_dimensions(config, {.hidden = 768,
                                                .ffn = 5632,
                                                .layers = 34,
                                                .heads = 16,
                                                .activation = Function::Gelu,
                                                .grouped = false});
  PatchSpec patches = read_patches(config, 448, 14);
  patches.class_token = true;
  patches.norm = layer_norm;
  VisionEncoder encoder(config, patches, d.hidden, "vision_model", "model.layers",
                        {.norm = layer_norm});
  AttentionSpec attention = d.classic_attention({});
  attention.rotated = d.head_size;
  encoder.add(attention, d.classic_mlp("mlp", "fc1", "fc2"), d.layers);
  const double ratio = config.number("pixel_shuffle_ratio", 0.5);
  const Dim rows = per_image(Count::round(patches.patches().real() * ratio * ratio));
  const Count width = config.count("projector_output_dim", 4096);
  config.ignore({"vision_feature_layer", "multi_modal_projector_bias"});
  return encoder.finish([&](TensorId x) {
    Builder& b = encoder.builder();
    x = b.view(b.norm(x, layer_norm, "Final_Norm"), {rows, d.ffn});
    b.section = "Adapter";
    x = b.linear("Up_Proj", x,
                 {"vision_adapter.mlp.fc1", config.count("projector_input_dim", 4096)});
    x = b.view(b.activate("Act", x, Function::Gelu), {rows, width});
    x = b.activate("Act", b.linear("Down_Proj", x, {"vision_adapter.mlp.fc2", width}),
                   Function::Gelu);
    b.section.clear();
    b.path = "multi_modal_projector";
    return b.linear("Projector", b.view(x, {rows, config.count("vision_output_dim", 7680)}),
                    {"linear_1", text_width});
  });
}

Graph llama4(const Config& config) {
  config.ignore({"tie_word_embeddings"});  // The text model owns the head, so its flag decides.
  Graph text = llama4_text(config.section("text_config"));
  Graph vision = llama4_vision(config.section("vision_config"), stream_width(text));
  return with_tower(std::move(vision), std::move(text));
}

const Family llama4_text_family("llama4_text", llama4_text);
const Family llama4_family("llama4", llama4);

}  // namespace
}  // namespace ridgeline::hf
