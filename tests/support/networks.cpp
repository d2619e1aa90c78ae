#include "support/networks.hpp"

namespace ridgeline::test {

using Name = Network::Name;

Name Network::linear(const Name& x, int from, int to, bool bias) {
  const Name product = op("MatMul", {x, weight({from, to})});
  return bias ? op("Add", {weight({to}), product}) : product;
}

Name Network::conv(const Name& x, int from, int to, int size, int stride) {
  const std::int64_t pad = size == stride ? 0 : size / 2;
  return op("Conv", {x, weight({to, from, size, size})},
            {{"strides", Sizes(2, stride)}, {"pads", Sizes(4, pad)}});
}

Name Network::fresh_input(const std::vector<OnnxDim>& dims, Element type) {
  return input("i" + std::to_string(inputs_++), dims, type);
}

Name Network::embed(const std::vector<OnnxDim>& dims, int rows, int width) {
  return op("Gather", {weight({rows, width}), fresh_input(dims, Element::Int64)});
}

Name Network::rms_norm(const Name& x, int width) {
  const Name mean = op("ReduceMean", {op("Pow", {x, real(2)}), ints({-1})});
  const Name factor = op("Div", {real(1), op("Sqrt", {op("Add", {mean, real(1e-6F)})})});
  return op("Mul", {weight({width}), op("Mul", {x, factor})});
}

Name Network::layer_norm(const Name& x, int width) {
  const Name centred = op("Sub", {x, op("ReduceMean", {x, ints({-1})})});
  const Name variance = op("ReduceMean", {op("Mul", {centred, centred}), ints({-1})});
  const Name normed = op("Div", {centred, op("Sqrt", {op("Add", {variance, real(1e-5F)})})});
  return op("Add", {op("Mul", {normed, weight({width})}), weight({width})});
}

Name Network::gelu(const Name& x) {
  const Name gate = op("Add", {op("Erf", {op("Div", {x, real(1.5F)})}), real(1)});
  return op("Mul", {op("Mul", {x, gate}), real(0.5F)});
}

Name Network::mlp(const Name& x, int width, int inner) {
  return linear(gelu(linear(x, width, inner, true)), inner, width, true);
}

Name Network::gated_mlp(const Name& x, int width, int inner) {
  const Name gate = linear(x, width, inner);
  const Name activated = op("Mul", {gate, op("Sigmoid", {gate})});
  return linear(op("Mul", {activated, linear(x, width, inner)}), inner, width);
}

Name Network::rope(const Name& x, int tokens, int size) {
  const auto half = [&](int from, int to) {
    return op("Slice", {x, ints({from}), ints({to}), ints({-1})});
  };
  const Name turned =
      op("Concat", {op("Neg", {half(size / 2, size)}), half(0, size / 2)}, {{"axis", -1}});
  return op("Add",
            {op("Mul", {x, weight({tokens, size})}), op("Mul", {turned, weight({tokens, size})})});
}

Name Network::causal_mask(int past, int tokens, int window) {
  const Name keys = op("Range", {integer(0), integer(past + tokens), integer(1)});
  const Name queries = op(
      "Unsqueeze", {op("Range", {integer(past), integer(past + tokens), integer(1)}), ints({1})});
  Name seen = op("LessOrEqual", {keys, queries});
  if (window > 0)
    seen = op("And", {seen, op("Greater", {keys, op("Sub", {queries, integer(window)})})});
  return op("Where", {seen, real(0), real(-1e9F)});
}

Name Network::attention(const Name& x, const Heads& h) {
  const int width = h.heads * h.size;
  const auto project = [&](const Name& from, int tokens, int heads) {
    const Name split =
        op("Reshape", {linear(from, width, heads * h.size), ints({1, tokens, heads, h.size})});
    return op("Transpose", {split}, {{"perm", Sizes{0, 2, 1, 3}}});
  };
  const auto keys_or_values = [&](bool turns) {
    const int fresh = h.source.empty() ? h.tokens : h.source_tokens;
    Name result = project(h.source.empty() ? x : h.source, fresh, h.kv_heads);
    if (turns) result = rope(result, fresh, h.size);
    if (h.past > 0)
      result = op("Concat", {fresh_input({1, h.kv_heads, h.past, h.size}), result}, {{"axis", 2}});
    if (h.past >= 0) output(result);
    if (h.kv_heads == h.heads) return result;
    const Name repeated = op(
        "Expand", {op("Unsqueeze", {result, ints({2})}), ints({1, 1, h.heads / h.kv_heads, 1, 1})});
    return op("Reshape", {repeated, ints({1, h.heads, -1, h.size})});
  };
  Name q = project(x, h.tokens, h.heads);
  if (h.rope) q = rope(q, h.tokens, h.size);
  const Name k = op("Transpose", {keys_or_values(h.rope)}, {{"perm", Sizes{0, 1, 3, 2}}});
  const Name v = keys_or_values(false);
  Name scores = op("Mul", {op("MatMul", {q, k}), real(0.25F)});
  if (!h.mask.empty()) scores = op("Add", {scores, h.mask});
  const Name merged =
      op("Transpose", {op("MatMul", {op("Softmax", {scores}), v})}, {{"perm", Sizes{0, 2, 1, 3}}});
  return linear(op("Reshape", {merged, ints({1, h.tokens, width})}), width, width);
}

Name Network::layer(Name x, const Heads& h) {
  const int width = h.heads * h.size;
  const auto norm = [&] { return h.rope ? rms_norm(x, width) : layer_norm(x, width); };
  x = op("Add", {x, attention(norm(), h)});
  return op("Add",
            {x, h.rope ? gated_mlp(norm(), width, 2 * width) : mlp(norm(), width, 2 * width)});
}

Network tiny_decoder(int past, int tokens) {
  Network net;
  Name x = net.embed({1, tokens}, 100, 32);
  const Network::Heads heads{.tokens = tokens,
                             .kv_heads = 2,
                             .past = past,
                             .rope = true,
                             .mask = net.causal_mask(past, tokens)};
  for (int i = 0; i < 2; ++i) x = net.layer(x, heads);
  net.output(net.linear(net.rms_norm(x, 32), 32, 100));
  return net;
}

}  // namespace ridgeline::test
