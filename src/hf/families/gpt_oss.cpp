// gpt-oss: attention sinks, a short window in every other layer, and experts with biases.
#include "ridgeline/hf/decoder.hpp"
#include "ridgeline/hf/family.hpp"

namespace ridgeline::hf {
namespace {

Graph gpt_oss(const Config& config) {
  const Dimensions d = read_dimensions(config, {.vocab = 201088,
                                                .hidden = 2880,
                                                .ffn = 2880,
                                                .layers = 36,
                                                .heads = 64,
                                                .kv_heads = 8,
                                                .head_size = 64,
                                                .positions = 131072});
  AttentionSpec attention = with_attention_bias(d.attention(), config, true);
  attention.sinks = true;
  const ExpertsSpec experts{
      .total = config.with_alias("num_experts", "num_local_experts").dimension("num_experts", 128),
      .per_token = config.dimension("num_experts_per_tok", 4),
      .expert = {.width = d.ffn, .activation = Function::ClampedSwiglu, .bias = true},
      .router_bias = true};
  Decoder decoder(config, d);
  decoder.add_all(read_windows(config, d.layers, config.count_or_none("sliding_window", 128),
                               [](Count i) { return i % 2 == 0; }),
                  attention, experts);
  return decoder.finish();
}

const Family gpt_oss_family("gpt_oss", gpt_oss);

}  // namespace
}  // namespace ridgeline::hf
