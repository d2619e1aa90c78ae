#include "ridgeline/hf/families/gemma.hpp"

#include "ridgeline/hf/family.hpp"
#include "ridgeline/hf/vision.hpp"

namespace ridgeline::hf {
namespace {

bool is_capped(const Json& cap, bool fallback) {
  return cap.exists() ? static_cast<bool>(cap) : fallback;
}

AttentionSpec read_gemma_attention(const Config& config, const Dimensions& d) {
  AttentionSpec attention = with_attention_bias(d.attention(), config);
  if (config.flag("use_bidirectional_attention", false)) attention.mask = Mask::None;
  return attention;
}

Graph gemma(const Config& config) {
  const Dimensions d = read_dimensions(config, {.vocab = 256000,
                                                .hidden = 3072,
                                                .ffn = 24576,
                                                .layers = 28,
                                                .heads = 16,
                                                .kv_heads = 16,
                                                .head_size = 256,
                                                .positions = 8192,
                                                .tied = true,
                                                .activation = Function::GeluTanh});
  Decoder decoder(config, d, {.scaled_embedding = true});
  decoder.add_all(read_windows(config, d.layers), read_gemma_attention(config, d), d.mlp());
  return decoder.finish();
}

Graph gemma2(const Config& config) {
  const Dimensions d = read_gemma_dimensions(config, 256000, 26, 8192);
  AttentionSpec attention = read_gemma_attention(config, d);
  attention.softcap = is_capped(config["attn_logit_softcapping"], true);
  config.ignore({"sliding_window_size"});
  Decoder decoder(config, d, read_gemma_style(config, true));
  decoder.add_all(read_windows(config, d.layers, config.count_or_none("sliding_window", 4096),
                               [](Count i) { return i % 2 == 0; }),
                  attention, d.mlp());
  return decoder.finish();
}

Graph gemma3_text(const Config& config) {
  const Dimensions d = read_gemma_dimensions(config, 262208, 26, 131072);
  AttentionSpec attention = read_gemma_attention(config, d);
  attention.qk_norm = QkNorm::PerHead;
  attention.softcap = is_capped(config["attn_logit_softcapping"], false);
  Count window = config.count_or_none("sliding_window", 4096);
  if (attention.mask == Mask::None && window) window = window / 2 + 1;
  const Count period = config.count("sliding_window_pattern", 6);
  Decoder decoder(config, d, read_gemma_style(config, false));
  decoder.add_all(
      read_windows(config, d.layers, window, [&](Count i) { return (i + 1) % period != 0; }),
      attention, d.mlp());
  return decoder.finish();
}

Graph gemma3(const Config& config) {
  Graph text =
      gemma3_text(config.section("text_config").with_tied_embeddings(config.tied_embeddings(true)));
  const Count hidden = stream_width(text);
  const Count tokens = config.count("mm_tokens_per_image", 256);
  const auto project = [&](Builder& b, TensorId x, const PatchSpec&) {
    x = build_mean_pool(b, x, tokens);
    return b.linear("Projector", b.norm(x, rms_norm, "Projector_Norm"),
                    {"mm_input_projection", hidden});
  };
  return with_tower(
      clip_like_tower(config.section("vision_config"), "siglip_vision_model", project),
      std::move(text));
}

const Family gemma_family("gemma", gemma);
const Family gemma2_family("gemma2", gemma2);
const Family gemma3_text_family("gemma3_text", gemma3_text);
const Family gemma3_family("gemma3", gemma3);

}  // namespace

Dimensions read_gemma_dimensions(const Config& config, Count vocab, Count layers, Count positions) {
  Dimensions d = read_dimensions(config, {.vocab = vocab,
                                          .hidden = 2304,
                                          .ffn = 9216,
                                          .layers = layers,
                                          .heads = 8,
                                          .kv_heads = 4,
                                          .head_size = 256,
                                          .positions = positions,
                                          .tied = true});
  d.activation = read_activation(config, "hidden_activation", Function::GeluTanh);
  return d;
}

DecoderStyle read_gemma_style(const Config& config, bool capped) {
  return {.layer = {.wiring = Wiring::Sandwich},
          .scaled_embedding = true,
          .logit_flops = is_capped(config["final_logit_softcapping"], capped) ? 3 : 0};
}

}  // namespace ridgeline::hf
