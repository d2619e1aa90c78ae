#include <algorithm>

#include "ridgeline/hf/blocks.hpp"

namespace ridgeline::hf {
namespace {

std::string_view section_of(const Sublayer& sublayer) {
  if (const auto* attention = std::get_if<AttentionSpec>(&sublayer)) {
    return attention->source == no_tensor ? "Attn" : "CrossAttn";
  }
  constexpr std::array sections{"Attn", "Attn", "Mamba", "Mamba", "DeltaNet", "Ffn", "Ffn"};
  static_assert(sections.size() == std::variant_size_v<Sublayer>);
  return sections[sublayer.index()];
}

TensorId build_sublayer(Builder& b, TensorId x, const Sublayer& sublayer) {
  return std::visit([&](const auto& spec) { return build(b, x, spec); }, sublayer);
}

TensorId build_parallel(Builder& b, TensorId x, const LayerStyle& style,
                        const std::vector<Sublayer>& sublayers) {
  std::vector<TensorId> terms{x};
  TensorId normed = no_tensor;
  for (const Sublayer& sublayer : sublayers) {
    b.section = section_of(sublayer);
    if (normed == no_tensor || style.wiring == Wiring::Parallel) normed = b.norm(x, style.norm);
    terms.push_back(build_sublayer(b, normed, sublayer));
  }
  terms.back() = b.all_reduce(terms.back());  // The branches share one exchange.
  return b.elementwise("ResidualAdd", Function::Add, terms, sublayers.size());
}

}  // namespace

TensorId build_layer(Builder& b, TensorId x, const LayerStyle& style,
                     const std::vector<Sublayer>& sublayers) {
  const Wiring wiring = style.wiring;
  if (wiring == Wiring::Parallel || wiring == Wiring::ParallelOneNorm) {
    return build_parallel(b, x, style, sublayers);
  }
  for (const Sublayer& sublayer : sublayers) {
    b.section = section_of(sublayer);
    TensorId y =
        wiring == Wiring::PreNorm || wiring == Wiring::Sandwich ? b.norm(x, style.norm) : x;
    y = b.all_reduce(build_sublayer(b, y, sublayer));
    if (wiring == Wiring::OutputNorm || wiring == Wiring::Sandwich) {
      y = b.norm(y, style.norm, "Post_" + std::string(name_of(style.norm.function)));
    }
    x = b.elementwise("ResidualAdd", Function::Add, {x, y}, style.scaled_residual ? 2 : 1);
    if (wiring == Wiring::PostNorm) x = b.norm(x, style.norm);
  }
  return x;
}

Stack::Stack(Builder& builder, std::string name, std::string path, LayerStyle style)
    : builder_(builder), name_(std::move(name)), path_(std::move(path)), style_(style) {}

void Stack::add(const std::vector<Sublayer>& sublayers) {
  add(sublayers, [&](TensorId x) { return build_layer(builder_, x, style_, sublayers); });
}

void Stack::add(const std::vector<Sublayer>& sublayers, const Builder::Body& body) {
  const std::uint32_t number = size_++;
  for (const auto& [known, block] : built_) {
    if (known == sublayers) return builder_.repeat(block, number);
  }
  const std::string outer = std::exchange(builder_.path, path_);
  built_.emplace_back(sublayers, builder_.block(body, name_, number));
  builder_.path = outer;
}

}  // namespace ridgeline::hf
