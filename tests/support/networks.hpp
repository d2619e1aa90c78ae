// The parts of networks, written out as exporters write them, with no name that means anything.
#pragma once

#include "support/onnx_writer.hpp"

namespace ridgeline::test {

class Network : public OnnxGraph {
 public:
  using Name = std::string;

  Name linear(const Name& x, int from, int to, bool bias = false);
  Name conv(const Name& x, int from, int to, int size = 3, int stride = 1);
  /// Ids of shape `dims`, looked up in a new table.
  Name embed(const std::vector<OnnxDim>& dims, int rows, int width);
  Name fresh_input(const std::vector<OnnxDim>& dims, Element type = Element::Float);

  Name rms_norm(const Name& x, int width);
  Name layer_norm(const Name& x, int width);
  Name gelu(const Name& x);
  Name mlp(const Name& x, int width, int inner);
  Name gated_mlp(const Name& x, int width, int inner);
  /// Of [1, heads, tokens, size].
  Name rope(const Name& x, int tokens, int size);
  /// 0 where a query may see a key, from comparisons of positions.
  Name causal_mask(int past, int tokens, int window = 0);

  struct Heads {
    int tokens = 4;
    int heads = 4;
    int kv_heads = 4;
    int size = 8;
    int past = -1;  ///< 0 gives keys and values out, and more takes them in as well.
    bool rope = false;
    Name mask = {};
    Name source = {};  ///< For cross-attention, with `source_tokens`.
    int source_tokens = 0;
  };
  /// Of [1, tokens, heads * size], with its four projections.
  Name attention(const Name& x, const Heads& heads);
  /// Pre-norm, with a gated MLP if it has RoPE.
  Name layer(Name x, const Heads& heads);

 private:
  int inputs_ = 0;
};

/// Two layers like Llama's, 32 wide, with 4 heads over 2 KV heads and 100 words.
Network tiny_decoder(int past, int tokens);

}  // namespace ridgeline::test
