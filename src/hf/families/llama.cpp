// Llama, and the dense families that differ from it by a switch or two.
#include "ridgeline/hf/decoder.hpp"
#include "ridgeline/hf/family.hpp"

namespace ridgeline::hf {
namespace {

Graph llama_styled(const Config& config, const DecoderStyle& style) {
  const Dimensions d = read_dimensions(
      config,
      {.vocab = 32000, .hidden = 4096, .ffn = 11008, .layers = 32, .heads = 32, .positions = 2048});
  MlpSpec mlp = d.mlp();
  mlp.bias = config.flag("mlp_bias", false);
  Decoder decoder(config, d, style);
  decoder.add_all(read_windows(config, d.layers), with_attention_bias(d.attention(), config), mlp);
  return decoder.finish();
}

Graph llama(const Config& config) { return llama_styled(config, {}); }

Graph granite(const Config& config) {
  return llama_styled(
      config, {.layer = {.scaled_residual = true}, .scaled_embedding = true, .logit_flops = 1});
}

Graph olmo2(const Config& config) {
  const Dimensions d = read_dimensions(
      config,
      {.vocab = 50304, .hidden = 4096, .ffn = 11008, .layers = 32, .heads = 32, .positions = 2048});
  AttentionSpec attention = with_attention_bias(d.attention(), config);
  attention.qk_norm = QkNorm::FullWidth;
  Decoder decoder(config, d, {.layer = {.wiring = Wiring::OutputNorm}});
  decoder.add_all(read_windows(config, d.layers), attention, d.mlp());
  return decoder.finish();
}

Graph cohere(const Config& config) {
  const Dimensions d = read_dimensions(config, {.vocab = 256000,
                                                .hidden = 8192,
                                                .ffn = 22528,
                                                .layers = 40,
                                                .heads = 64,
                                                .positions = 8192,
                                                .tied = true});
  constexpr NormSpec norm{.function = Function::LayerNorm};
  AttentionSpec attention = with_attention_bias(d.attention(), config);
  attention.qk_norm = config.flag("use_qk_norm", false) ? QkNorm::FullWidth : QkNorm::None;
  attention.qk_norm_kind = norm;
  Decoder decoder(config, d, {.layer = {norm, Wiring::ParallelOneNorm}, .logit_flops = 1});
  decoder.add_all(read_windows(config, d.layers), attention, d.mlp());
  return decoder.finish();
}

const Family llama_family("llama", llama);
const Family granite_family("granite", granite);
const Family olmo2_family("olmo2", olmo2);
const Family cohere_family("cohere", cohere);

}  // namespace
}  // namespace ridgeline::hf
