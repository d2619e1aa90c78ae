// The encoder of each modality, and the points where their lineages meet.
#include <bit>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/recognition/patterns.hpp"

namespace ridgeline {
namespace {

constexpr Lineage encoded_modalities = Image | Ids | Signal;

// Ids are text if a run of them is looked up, and not one label per sample.
bool looks_up_text(NodeView node) {
  if (!node.is(Op::Embedding) || (node.lineage() & Ids) == 0 || node.node().outputs.empty())
    return false;
  const Shape& shape = node.scene().tensor(node.node().outputs[0]).shape;
  if (shape.size() == 2) return shape[0].symbol != Symbol::One;
  return shape.size() == 3 &&
         (shape[1].size > 1 || node.scene().is_mixed_later(node.node().outputs[0]));
}

struct Tower {
  std::vector<NodeId> nodes;
  Count products;
  Count flops;
  bool text = false;
};

// The nodes that see nothing but one modality. A config's embedding takes the images in as well.
Tower tower_of(const Scene& scene, Modality modality) {
  Tower tower;
  for (NodeId id = 0; id < scene.size(); ++id) {
    const bool text = modality == Ids && looks_up_text(scene[id]);
    if (scene[id].lineage() != modality && !text) continue;
    tower.nodes.push_back(id);
    tower.text |= text;
    tower.flops += scene.cost_of(id).flops;
    if (is_contraction(scene.node(id).op)) tower.products += 1;
  }
  return tower;
}

bool is_encoder(const Tower& tower, Modality modality) {
  return modality == Ids ? tower.text : tower.products > 0;
}

std::optional<Match> match_encoder(const Scene& scene, Modality modality) {
  if (std::popcount(static_cast<unsigned>(scene.modalities() & encoded_modalities)) < 2)
    return std::nullopt;
  Tower tower = tower_of(scene, modality);
  if (!is_encoder(tower, modality)) return std::nullopt;
  Count others;
  for (const Modality other : {Image, Ids, Signal}) {
    const Tower rival = other == modality ? Tower{} : tower_of(scene, other);
    if (rival.products && (other < modality || !tower.products)) others += rival.flops;
  }
  Match match{.nodes = std::move(tower.nodes),
              .attributes = {{"products", tower.products.value()}}};
  match.evidence.add(0.7, modality == Image ? "an image input has a path of its own"
                          : modality == Ids ? "a run of token ids is embedded"
                                            : "a sequence of real vectors has a path of its own");
  if (tower.products) {
    match.evidence.add(tower.products > 3 ? 0.8 : 0.4,
                       plural(tower.products, "matrix product") + " see nothing else");
    advise(
        match,
        {.text = "the towers are independent and can run side by side, which hides up to {flops}",
         .flops = min(others, tower.flops),
         .saves = false,
         .advice = Advice::RunSideBySide});
  }
  return match;
}

// A node where modalities meet: its result descends from more of them than any one operand does.
std::optional<Match> match_fusion(NodeView root) {
  const Scene& scene = root.scene();
  const unsigned joined = root.lineage() & encoded_modalities;
  if (std::popcount(joined) < 2) return std::nullopt;
  for (const TensorId input : scene.data_inputs(root.id())) {
    if ((scene.lineage_of(input) & encoded_modalities) == joined) return std::nullopt;
  }
  const Op op = root.node().op;
  const char* how = op == Op::Attention                        ? "cross-attention"
                    : op == Op::MatMul                         ? "a similarity product"
                    : op == Op::Scatter || op == Op::Embedding ? "insertion among the tokens"
                    : op == Op::Copy                           ? "concatenation"
                                                               : "element-wise arithmetic";
  Match match{.nodes = {root.id()}};
  match.evidence
      .add(0.8,
           fmt::format("the lineages {} meet in {}", describe(static_cast<Lineage>(joined)), how))
      .add_if(scene.is_mixed_later(root.node().outputs[0]), 0.4, "later layers work on both");
  advise(match, {.text = "a cut at the fusion point moves only {bytes} between devices",
                 .bytes = root.cost().input_bytes,
                 .saves = false});
  return match;
}

}  // namespace

std::vector<Pattern> tower_patterns() {
  using enum Op;
  return {
      {"image_encoder", {}, [](NodeView whole) { return match_encoder(whole.scene(), Image); }},
      {"text_encoder", {}, [](NodeView whole) { return match_encoder(whole.scene(), Ids); }},
      {"signal_encoder", {}, [](NodeView whole) { return match_encoder(whole.scene(), Signal); }},
      {"fusion",
       {Attention, MatMul, Recurrent, Embedding, Elementwise, ActMul, Scatter, Copy, Norm, Control,
        Opaque},
       match_fusion},
  };
}

}  // namespace ridgeline
