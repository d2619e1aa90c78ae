// What the Gemma generations share.
#pragma once

#include "ridgeline/hf/decoder.hpp"

namespace ridgeline::hf {

/// For Gemma 2 and later, which differ in these three defaults only.
Dimensions read_gemma_dimensions(const Config& config, Count vocab, Count layers, Count positions);

/// Sandwich norms, a scaled embedding, and capped logits if the config or `capped` says so.
DecoderStyle read_gemma_style(const Config& config, bool capped);

}  // namespace ridgeline::hf
