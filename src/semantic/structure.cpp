#include "ridgeline/semantic/structure.hpp"

#include <algorithm>
#include <bit>

#include "ridgeline/core/format.hpp"
#include "ridgeline/graph/repeats.hpp"
#include "ridgeline/graph/storage.hpp"

namespace ridgeline {
namespace {

// The input that a tensor goes back to along first operands.
TensorId trunk_of(const Scene& scene, TensorId id) {
  for (TensorId earlier = id; earlier != no_tensor;
       earlier = scene.data_input(scene.producer(id))) {
    id = earlier;
    if (scene.is(scene.producer(id), Op::Embedding)) break;
  }
  return id;
}

// Two paths with products of their own, and no products once they have met in a last comparison.
bool is_two_tower(const Scene& scene) {
  for (NodeId id = scene.size(); id-- > 0;) {
    const NodeView node = scene[id];
    const auto inputs = scene.data_inputs(id);
    const bool compares =
        inputs.size() == 2 && (node.is(Op::MatMul) || node.is(Op::Elementwise, Function::Mul));
    if (compares && scene.depth_of(inputs[0]) && scene.depth_of(inputs[1])) {
      return (node.lineage() & Ids) != 0 &&
             trunk_of(scene, inputs[0]) != trunk_of(scene, inputs[1]);
    }
    if (is_contraction(node.node().op)) break;
  }
  return false;
}

std::string architecture_of(const Survey& survey) {
  const Scene& scene = survey.scene;
  const Count attention = survey.count("attention");
  const Count cross = survey.count("attention", "cross");
  const Count causal = survey.count("attention", "causal");
  const bool convolves = survey.most("conv_backbone", "convolutions") > (attention ? 4 : 0);
  const bool both = survey.has("image_encoder") && survey.has("text_encoder");
  if (is_two_tower(scene) || (both && !survey.has("fusion"))) return "two-tower";
  if (cross && attention > cross && (causal || !both)) return "encoder-decoder";
  if (both) return causal ? "vision encoder + decoder" : "towers + fusion";
  if (survey.side_lookups)
    return attention                           ? "embeddings + attention + MLP"
           : survey.has("feature_interaction") ? "embeddings + interaction + MLP"
                                               : "embeddings + MLP";
  if (survey.has("state_space"))
    return attention ? "hybrid state-space decoder" : "state-space decoder";
  if (attention && survey.image) return convolves ? "CNN + transformer" : "vision transformer";
  if (attention) return causal ? "decoder-only" : "encoder-only";
  if (survey.sequence_lookups && survey.stacks_layers) return "attention-free token mixer";
  if (survey.has("recurrence")) return convolves ? "CNN + RNN" : "RNN";
  if (convolves) return "CNN";
  if (survey.has("patch_embedding")) return "patch MLP";
  return scene.total().matmul_flops ? "MLP" : "other";
}

// The commonest width of norms and residual additions; failing that, of the widest layer.
Count width_of(const Survey& survey, const std::string& architecture) {
  const Scene& scene = survey.scene;
  std::map<Count, Count> streams;
  Count channels;
  Count widest;
  for (NodeId id = 0; id < scene.size(); ++id) {
    const NodeView node = scene[id];
    const TensorId weight = scene.weight_of(id);
    if (node.is(Op::Conv) && weight != no_tensor && !scene.tensor(weight).shape.empty())
      channels = max(channels, scene.shape_of(weight)[0]);
    if (node.is(Op::Linear) || node.is(Op::Recurrent)) {
      widest = max(widest, node.readers().empty() ? min(node.width(), node.node().depth.size)
                                                  : node.width());
    }
    const bool in_text = (scene.modalities() & Ids) == 0 || (node.lineage() & Ids) != 0;
    const bool adds = node.is(Op::Elementwise, Function::Add) && !node.node().auxiliary;
    if (adds && in_text && node.shape().size() < 4) streams[node.width()] += 1;
    if (node.is(Op::Norm) && in_text && node.node().results == 1) streams[node.width()] += 1;
  }
  if (architecture.starts_with("CNN") && channels) return channels;
  const auto commonest =
      std::ranges::max_element(streams, {}, [](const auto& entry) { return entry.second; });
  return commonest != streams.end() && !survey.side_lookups ? commonest->first : widest;
}

std::string part_name(NodeView node) {
  const Node& op = node.node();
  if (const auto* attention = op.get<Attention>()) {
    return op.op == Op::Indexer ? "indexer" : attention->cross ? "cross-attention" : "attention";
  }
  const auto* kernel = op.get<Kernel>();
  const auto shape = node.shape();
  if (kernel != nullptr && op.op != Op::Pool && op.outputs.size() == 1) {
    if (shape.size() < 3 || kernel->rank >= shape.size()) return "convolution";
    return "convolution at " +
           join(std::span(shape).last(static_cast<std::size_t>(kernel->rank.value())), "x");
  }
  if (op.op == Op::Embedding) return node.scene().looks_up_inputs(node.id()) ? "embedding" : "";
  if (op.op == Op::Linear) return contains(op.name, " - ") ? "" : "linear";
  return op.op == Op::Recurrent ? "recurrence" : op.op == Op::MatMul ? "product" : "";
}

}  // namespace

std::vector<OutlineEntry> outline_of(const Scene& scene, const std::vector<Finding>& findings) {
  static const std::map<std::string_view, std::string_view> titles{
      {"gated_mlp", "gated MLP"},
      {"mlp", "MLP"},
      {"experts", "experts"},
      {"state_space", "state-space scan"},
      {"patch_embedding", "patch embedding"},
      {"vocabulary_head", "vocabulary head"},
      {"embedding_bag", "embedding bag"},
      {"feature_interaction", "interaction"},
      {"mlp_tower", "MLP tower"},
      {"fusion", "fusion"}};
  // A match is named at its first node, and its other nodes go unnamed.
  std::vector<std::optional<std::string_view>> named(scene.size());
  for (const Finding& finding : findings) {
    if (!titles.contains(finding.name)) continue;
    for (const auto& nodes : finding.matches) {
      if (nodes.empty() || named[nodes[0]] || scene.is(nodes[0], Op::Attention)) continue;
      for (const NodeId id : nodes) named[id] = id == nodes[0] ? titles.at(finding.name) : "";
    }
  }
  std::vector<std::pair<Lineage, std::vector<OutlineEntry>>> towers;
  for (NodeId id = 0; id < scene.size(); ++id) {
    const Lineage lineage = scene[id].lineage();
    if (lineage == 0 || scene.is(id, Op::View)) continue;
    auto tower = std::ranges::find(towers, lineage, [](const auto& entry) { return entry.first; });
    if (tower == towers.end())
      tower = towers.insert(tower, {lineage, {{describe(lineage), "", 1, 0}}});
    auto& parts = tower->second;
    // A projection that opens a sublayer counts towards the part that follows.
    const std::string& row = scene.node(id).name;
    const bool opens = scene.is(id, Op::Linear) && !named[id] &&
                       !contains_any(row, "O_Proj Out_Proj Down_Proj") && contains(row, " - ");
    const std::string name = named[id] ? std::string(*named[id]) : part_name(scene[id]);
    if ((opens || !name.empty()) && !parts.back().parts.empty())
      parts.push_back({describe(lineage), "", 1, 0});
    if (!name.empty()) parts.back().parts = name;
    parts.back().flops += scene.cost_of(id).flops;
  }
  std::ranges::stable_sort(towers, {},
                           [](const auto& entry) { return std::popcount(entry.first); });
  std::vector<OutlineEntry> outline;
  for (auto& [lineage, parts] : towers) {
    if (parts.back().parts.empty()) parts.back().parts = "other";
    std::vector<std::uint64_t> signatures;
    for (const OutlineEntry& part : parts)
      signatures.push_back(std::hash<std::string>()(part.parts));
    for (const Repeat& repeat : find_repeats(signatures)) {
      OutlineEntry entry{describe(lineage), "", repeat.count, 0};
      std::vector<std::string> names;
      for (std::size_t i = 0; i < repeat.length * repeat.count; ++i) {
        entry.flops += parts[repeat.begin + i].flops;
        if (i < repeat.length) names.push_back(parts[repeat.begin + i].parts);
      }
      entry.parts = join(names);
      if (entry.parts != "other" || entry.flops * 100 > scene.total().flops)
        outline.push_back(std::move(entry));
    }
  }
  return outline;
}

Structure describe_structure(const Survey& survey, const std::vector<Finding>& findings) {
  const Scene& scene = survey.scene;
  Structure structure{.architecture = architecture_of(survey),
                      .depth = survey.count("attention") - survey.count("attention", "cross") +
                               survey.count("state_space"),
                      .parameters = count_parameters(scene.graph()).total,
                      .outline = outline_of(scene, findings),
                      .modules = summarize_modules(scene)};
  structure.width = width_of(survey, structure.architecture);
  if (!structure.depth) {
    for (const TensorId id : scene.graph().outputs)
      structure.depth = max(structure.depth, scene.depth_of(id));
  }
  return structure;
}

}  // namespace ridgeline
