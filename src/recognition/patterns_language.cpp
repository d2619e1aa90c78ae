// Attention, caches, and the other parts of language models.
#include <algorithm>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/graph/cost.hpp"
#include "ridgeline/graph/precision.hpp"
#include "ridgeline/lift/passes.hpp"
#include "ridgeline/recognition/patterns.hpp"

namespace ridgeline {
namespace {

// The way from a softmax to the nearest product of two activations, past nodes that keep about as
// many values as it has. Empty if there is none.
std::vector<NodeId> way_to_product(NodeView softmax, bool forward) {
  const Scene& scene = softmax.scene();
  const Count scores = scene.elements_of(softmax.node().outputs[0]);
  // Each node, with the index of the entry that it was reached from.
  std::vector<std::pair<NodeView, std::size_t>> seen{{softmax, 0}};
  for (std::size_t i = 0; i < seen.size() && i < 48; ++i) {
    const NodeView node = seen[i].first;
    if (node.is(Op::MatMul)) {
      std::vector<NodeId> way;
      for (std::size_t at = i; at != 0; at = seen[at].second) way.push_back(seen[at].first.id());
      return way;
    }
    const bool mixes_heads = node.node().depth.size <= 64 && node.node().depth.size * 4 <= scores;
    if (node.node().outputs.empty() || (is_contraction(node.node().op) && !mixes_heads)) continue;
    if (scene.elements_of(node.node().outputs[0]) * 2 < scores) continue;
    for (const NodeView& next : forward ? node.readers() : node.sources()) {
      if (next) seen.emplace_back(next, i);
    }
  }
  return {};
}

// Attention that lifting leaves apart, because it computes on its scores: it mixes them across
// heads, or holds them in bands.
std::optional<Match> match_open_attention(NodeView softmax) {
  if (softmax.node().function != Function::None || softmax.shape().size() < 4) return std::nullopt;
  Match match{.nodes = way_to_product(softmax, false)};
  const auto after = way_to_product(softmax, true);
  if (match.nodes.empty() || after.empty()) return std::nullopt;
  match.nodes.insert(match.nodes.end(), after.begin(), after.end());
  match.nodes.push_back(softmax.id());
  match.evidence
      .add(0.7, "a softmax lies between two products of activations, with other work on its scores")
      .add_if(softmax.scene()[after[0]].sink().is(Op::Linear), 0.5, "a projection follows");
  return match;
}

std::optional<Match> match_attention(NodeView root) {
  const auto* attention = root.node().get<Attention>();
  if (attention == nullptr) return root.is(Op::Softmax) ? match_open_attention(root) : std::nullopt;
  const Count heads = attention->heads.size;
  const Count kv_heads = attention->kv_heads.size;
  const NodeId projection =
      lifting::projection_of(root.scene(), root.scene().data_input(root.id()));
  Match match{.nodes = {root.id()},
              .attributes = {{"heads", heads.value()},
                             {"kv_heads", kv_heads.value()},
                             {"head_size", attention->head_size.value()},
                             {"cross", attention->cross},
                             {"causal", attention->is_causal()},
                             {"window", attention->window.value()}}};
  match.evidence
      .add(0.8,
           fmt::format("{} {}-attention, {} of size {}{}",
                       attention->cross ? "unmasked" : describe_mask(*attention),
                       attention->cross ? "cross" : "self", plural(heads, "head"),
                       attention->head_size,
                       attention->latent   ? fmt::format(" over a latent of {}", attention->latent)
                       : kv_heads != heads ? fmt::format(" sharing {}", plural(kv_heads, "KV head"))
                                           : ""))
      .add_if(projection != no_node, 0.6, "its queries are projected")
      .add_if(root.sink().is(Op::Linear), 0.5, "a projection follows")
      .add_if(heads > 1, 0.3, "the heads are split and merged again");
  // The step already counts it as one kernel, so this is a risk and no saving.
  advise(match, {.text = "check that the runtime fuses {n} attention block{s}, as these figures "
                         "assume: node by node, they move {bytes} more",
                 .bytes = root.unfused_extra_bytes(),
                 .saves = false,
                 .keep_together = true});
  return match;
}

std::optional<Match> match_kv_cache(NodeView root) {
  const auto* attention = root.node().get<Attention>();
  if (attention == nullptr || attention->cache == CacheUse::None) return std::nullopt;
  const Scene& scene = root.scene();
  AttentionWork work = attention_work(*attention, scene.step());
  if (const auto& lengths = attention->lengths; lengths && attention->expanded_from) {
    const Count width = scene.step()[lengths->sequences] * attention->expanded_from;
    work.cache_read_elements = width * (lengths->keys - min(lengths->keys, lengths->queries));
    work.cache_write_elements = width * lengths->queries;
  }
  const Count read = packed_bytes(work.cache_read_elements, attention->cache_dtype);
  const Count written = packed_bytes(work.cache_write_elements, attention->cache_dtype);
  Match match{.nodes = {root.id()},
              .attributes = {{"read_bytes", read.value()}, {"write_bytes", written.value()}}};
  match.evidence.add(
      0.6, fmt::format("keys and values outlive the step, in {}", name_of(attention->cache_dtype)));
  if (read)
    match.evidence.add(0.8, "each reads " + format_bytes(read) + " of past keys and values");
  if (written) match.evidence.add(0.6, "each writes " + format_bytes(written) + " of new ones");
  advise(match, {.text = fmt::format(
                     "keep {{n}} {}{{s}} with the KV cache, of which this step touches {{bytes}}",
                     root.is(Op::Indexer) ? "indexer" : "attention block"),
                 .bytes = read + written,
                 .saves = false,
                 .keep_together = true});
  advise(match, {.text = "an 8-bit KV cache would read {bytes} less per step",
                 .bytes = read - min(read, work.cache_read_elements),
                 .change = [](Graph& graph) { set_kv_dtype(graph, "fp8"); }});
  return match;
}

std::optional<Match> match_rope(NodeView root) {
  const auto* rotation = root.node().get<Rotation>();
  const bool partial = rotation != nullptr && rotation->rotated < rotation->head_size;
  Match match{.nodes = {root.id()}};
  match.evidence
      .add(0.75, partial ? fmt::format("{} of each head's {} channels turn with position",
                                       rotation->rotated, rotation->head_size)
                         : "pairs of channels turn with position")
      .add_if(root.node().results > 1, 0.5, "queries and keys turn alike")
      .add_if(root.sink().is(Op::Attention), 0.6, "attention reads the result");
  return match;
}

// down(activation(up(x))), or down(activation(gate(x)) * up(x)).
std::optional<Match> match_mlp(NodeView activation) {
  const bool gated = activation.is(Op::ActMul);
  const NodeView up = activation.source(Op::Linear);
  const NodeView down = activation.sink();
  if (!up || !down.is(Op::Linear)) return std::nullopt;
  const Count width = up.node().depth.size;
  const Count inner = down.node().depth.size;
  const bool returns = down.width() == width;
  if (!gated && !returns) return std::nullopt;
  Match match{.nodes = {up.id(), activation.id(), down.id()},
              .attributes = {{"width", width.value()}, {"inner_width", inner.value()}}};
  match.evidence
      .add(gated ? 0.75 : 0.55,
           fmt::format("{} to {} and back through {}{}", width, inner, gated ? "a gate of " : "",
                       name_of(activation.node().function)))
      .add_if(inner > width, 0.4, "it widens")
      .add_if(returns && down.sink().is(Op::Elementwise, Function::Add), 0.5,
              "it joins a residual stream");
  advise_folding(
      match,
      "applying the activation inside the up-projection of {n} MLP{s} avoids {bytes} of traffic",
      up, activation);
  return match;
}

// Biases, masks, caps and gates may be spelled out between the two products of an expert.
NodeView experts_behind(NodeView activation) {
  std::vector<NodeView> reached{activation};
  for (std::size_t i = 0; i < reached.size() && i < 32 && reached[i]; ++i) {
    if (reached[i].is(Op::Experts)) return reached[i];
    if (is_contraction(reached[i].node().op) || reached[i].is(Op::Norm)) continue;
    for (const NodeView& next : reached[i].sources()) reached.push_back(next);
  }
  return activation;
}

std::optional<Match> match_stacked_experts(NodeView down) {
  const auto* routing = down.node().get<Routing>();
  const NodeView activation = down.source();
  const NodeView up = experts_behind(activation);
  if (routing == nullptr || !up.is(Op::Experts)) return std::nullopt;
  const Scene& scene = down.scene();
  const double touched = experts_touched(*routing, scene.step()[routing->tokens]);
  Match match{.nodes = {up.id(), activation.id(), down.id()},
              .attributes = {{"experts", routing->experts.value()},
                             {"per_token", routing->per_token.value()}}};
  match.evidence
      .add(0.85, fmt::format("each token uses {} of {} stacked MLPs", routing->per_token,
                             routing->experts))
      .add_if(up.sources().size() > 1, 0.7, "a router chooses them");
  advise(match,
         {.text = fmt::format("this step reads about {:.0f} of {} experts in {{n}} layer{{s}} "
                              "({{bytes}}); more tokens per step share those reads",
                              touched, routing->experts),
          .bytes = up.cost().weight_bytes + down.cost().weight_bytes,
          .saves = false});
  return match;
}

// Whether a choice steers stacked experts, which are a match of their own.
bool steers_stacked_experts(NodeView top) {
  std::vector<NodeView> reached{top};
  for (std::size_t i = 0; i < reached.size() && i < 32; ++i) {
    if (reached[i].is(Op::Experts)) return true;
    if (is_contraction(reached[i].node().op)) continue;
    for (const NodeView& next : reached[i].readers()) reached.push_back(next);
  }
  return false;
}

// The top few of a narrow projection, whose input other nodes go on to compute with.
std::optional<Match> match_router(NodeView top) {
  const Scene& scene = top.scene();
  NodeView router = top.source();
  for (int step = 0;
       step < 4 && router && !is_contraction(router.node().op) && !router.is(Op::Select); ++step)
    router = router.source();
  const TensorId scores = scene.data_input(top.id());
  if (!router.is(Op::Linear) || scores == no_tensor || scene.tensor(scores).shape.empty())
    return std::nullopt;
  const Count experts = router.width();
  if (scene.tensor(scores).shape.back().size != experts || experts > 1024) return std::nullopt;
  // An ArgMax may drop the axis that it chooses along.
  const Count chosen =
      scene.elements_of(top.node().outputs[0]) * experts / max(scene.elements_of(scores), 1);
  if (!chosen || chosen >= experts) return std::nullopt;
  const auto others = router.source().readers();
  if (others.size() < 2 || steers_stacked_experts(top)) return std::nullopt;
  Match match{.nodes = {router.id(), top.id()},
              .attributes = {{"experts", experts.value()}, {"per_token", chosen.value()}}};
  match.evidence.add(0.6, fmt::format("a router picks {} of {} for each token", chosen, experts))
      .add_if(top.source().is(Op::Softmax) || top.sink().is(Op::Softmax), 0.4,
              "its scores are normalised")
      .add_if(experts < others.size(), 0.6, "a branch for each reads the same input");
  return match;
}

std::optional<Match> match_spelled_out_scan(NodeView softplus) {
  Match match{.nodes = lifting::selective_scan_from(softplus.scene(), softplus.id())};
  if (match.nodes.empty()) return std::nullopt;
  match.evidence.add(0.85, "a state decays at a rate that each token sets through a softplus")
      .add_if(softplus.scene().has_cache(), 0.6, "the state outlives the step");
  match.hints.push_back({.text = "fuse the ops of {n} scan{s}, so that the state stays on chip",
                         .keep_together = true});
  return match;
}

std::optional<Match> match_state_space(NodeView root) {
  if (root.is(Op::Activation)) return match_spelled_out_scan(root);
  const Scene& scene = root.scene();
  const auto& outputs = root.node().outputs;
  const auto state = std::ranges::find_if(
      outputs, [&](TensorId id) { return scene.tensor(id).kind == Kind::State; });
  if (state == outputs.end()) return std::nullopt;
  Match match{.nodes = {root.id()}};
  match.evidence.add(0.85, "a state of fixed size is carried from token to token")
      .add_if(root.source().is(Op::Conv), 0.6, "a short causal convolution comes first");
  advise(match, {.text = "keep {n} scan{s} with the recurrent state of {bytes}",
                 .bytes = bytes(scene.tensor(*state), scene.step()),
                 .saves = false,
                 .keep_together = true});
  return match;
}

// C * conv(B * x), where the convolution remembers its last inputs.
std::optional<Match> match_short_convolution(NodeView root) {
  const auto is_state = [&](TensorId id) { return root.scene().tensor(id).kind == Kind::State; };
  const NodeView before = root.source();
  const NodeView after = root.sink();
  if (std::ranges::none_of(root.node().outputs, is_state) ||
      !before.is(Op::Elementwise, Function::Mul) || !after.is(Op::Elementwise, Function::Mul))
    return std::nullopt;
  Match match{.nodes = {before.id(), root.id(), after.id()},
              .hints = {{.text = "fuse {n} short convolution{s} with the gates on both sides",
                         .keep_together = true}}};
  match.evidence.add(0.9, "a causal convolution between two gates mixes the latest tokens");
  return match;
}

std::optional<Match> match_recurrence(NodeView root) {
  Match match{.nodes = {root.id()},
              .hints = {{.text = "the steps of {n} recurrent layer{s} run one after another; batch "
                                 "sequences to fill the device",
                         .keep_together = true}}};
  match.evidence.add(0.9, "the same weights are applied at every step of a sequence")
      .add_if(root.node().function == Function::Sigmoid, 0.5, "gates control its state");
  return match;
}

// A last projection that is much wider than the model.
std::optional<Match> match_vocabulary_head(NodeView root) {
  const Scene& scene = root.scene();
  const Count vocabulary = root.width();
  const TensorId result = root.node().outputs[0];
  if (scene.is_multiplied_later(result) || (root.lineage() & ~unsigned{Image}) == 0)
    return std::nullopt;
  const bool mirrors =
      scene.has_table_of(vocabulary) && vocabulary >= 16 && vocabulary != root.node().depth.size;
  if (!mirrors && (vocabulary < 4000 || vocabulary < 2 * root.node().depth.size))
    return std::nullopt;
  Match match{.nodes = {root.id()},
              .attributes = {{"vocabulary", vocabulary.value()}, {"mirrors_table", mirrors}}};
  const TensorId weight = scene.weight_of(root.id());
  match.evidence
      .add(0.55, fmt::format("the last projection scores {} entries", format_exact(vocabulary)))
      .add_if(mirrors, 0.7, "an embedding table has as many rows")
      .add_if(weight != no_tensor && scene.is_table(scene.graph().storage_of(weight)), 0.7,
              "they share their weights");
  const auto shape = root.shape();
  if (shape.size() == 3 && shape[1] > 1 && scene.has_cache()) {
    advise(match,
           {.text = "generation needs logits for the last position only, which saves {flops}",
            .bytes = (root.cost().bytes() - root.cost().weight_bytes) / shape[1] * (shape[1] - 1),
            .flops = root.cost().flops / shape[1] * (shape[1] - 1)});
  }
  return match;
}

}  // namespace

std::vector<Pattern> language_patterns() {
  return {
      {"attention", {Op::Attention, Op::Softmax}, match_attention},
      {"kv_cache", {Op::Attention, Op::Indexer}, match_kv_cache},
      {"rope", {Op::RoPE}, match_rope},
      {"gated_mlp", {Op::ActMul}, match_mlp},
      {"mlp", {Op::Activation}, match_mlp},
      {"experts",
       {Op::Experts, Op::Select},
       [](NodeView root) {
         return root.is(Op::Experts) ? match_stacked_experts(root) : match_router(root);
       }},
      {"state_space", {Op::Scan, Op::Activation}, match_state_space},
      {"short_convolution", {Op::Conv}, match_short_convolution},
      {"recurrence", {Op::Recurrent}, match_recurrence},
      {"vocabulary_head", {Op::Linear}, match_vocabulary_head},
  };
}

}  // namespace ridgeline
