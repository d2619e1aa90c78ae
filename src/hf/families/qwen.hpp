// What the Qwen families share.
#pragma once

#include "ridgeline/hf/decoder.hpp"

namespace ridgeline::hf {

/// Routed experts, with a gated shared expert if `shared_width` has a default.
ExpertsSpec read_qwen_experts(const Config& config, const Dimensions& d, Count total,
                              Count per_token, Count width, Count shared_width = 0);

/// The experts, or the dense MLP where "mlp_only_layers" or "decoder_sparse_step" says so.
Sublayer qwen_ffn(const Config& config, const Dimensions& d, const ExpertsSpec& experts,
                  Count layer);

AttentionSpec read_qwen3_attention(const Config& config, const Dimensions& d);

Graph qwen2_vl_text(const Config& config);
Graph qwen3_vl_text(const Config& config);
Graph qwen3_vl_moe_text(const Config& config);
Graph qwen3_5_text(const Config& config);
Graph qwen3_5_moe_text(const Config& config);

}  // namespace ridgeline::hf
