// A model as runs of like parts, tower by tower.
#include <algorithm>
#include <bit>
#include "ridgeline/core/format.hpp"
#include "ridgeline/graph/repeats.hpp"
#include "ridgeline/recognition/structure.hpp"

namespace ridgeline {
namespace {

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
  if (op.op == Op::Linear) return op.role.empty() ? "linear" : "";
  return op.op == Op::Recurrent ? "recurrence" : op.op == Op::MatMul ? "product" : "";
}

using TowerParts = std::pair<Lineage, std::vector<OutlineEntry>>;

std::vector<std::optional<std::string_view>> name_matches(const Scene& scene,
                                                          const std::vector<Finding>& findings) {
  static const std::map<std::string_view, std::string_view> titles{
      {"gated_mlp", "gated MLP"},
      {"mlp", "MLP"},
      {"experts", "experts"},
      {"state_space", "state-space scan"},
      {"short_convolution", "short convolution"},
      {"patch_embedding", "patch embedding"},
      {"vocabulary_head", "vocabulary head"},
      {"embedding_bag", "embedding bag"},
      {"feature_interaction", "interaction"},
      {"mlp_tower", "MLP tower"},
      {"message_passing", "message passing"},
      {"step_conditioning", "step embedding"},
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
  return named;
}

std::vector<TowerParts> parts_by_tower(const Scene& scene, const std::vector<Finding>& findings) {
  const auto named = name_matches(scene, findings);
  std::vector<TowerParts> towers;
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
                       !contains_any(row, "O_Proj Out_Proj Down_Proj") &&
                       !scene.node(id).role.empty();
    const std::string name = named[id] ? std::string(*named[id]) : part_name(scene[id]);
    if ((opens || !name.empty()) && !parts.back().parts.empty())
      parts.push_back({describe(lineage), "", 1, 0});
    if (!name.empty()) parts.back().parts = name;
    parts.back().flops += scene.cost_of(id).flops;
    parts.back().nodes.push_back(id);
  }
  std::ranges::stable_sort(towers, {},
                           [](const auto& entry) { return std::popcount(entry.first); });
  return towers;
}

}  // namespace

std::vector<OutlineEntry> outline_of(const Scene& scene, const std::vector<Finding>& findings) {
  std::vector<OutlineEntry> outline;
  for (auto& [lineage, parts] : parts_by_tower(scene, findings)) {
    if (parts.back().parts.empty()) parts.back().parts = "other";
    std::vector<std::uint64_t> signatures;
    for (const OutlineEntry& part : parts)
      signatures.push_back(std::hash<std::string>()(part.parts));
    for (const Repeat& repeat : find_repeats(signatures)) {
      OutlineEntry entry{describe(lineage), "", repeat.count, 0};
      std::vector<std::string> names;
      for (std::size_t i = 0; i < repeat.length * repeat.count; ++i) {
        const OutlineEntry& part = parts[repeat.begin + i];
        entry.flops += part.flops;
        entry.nodes.insert(entry.nodes.end(), part.nodes.begin(), part.nodes.end());
        if (i < repeat.length) names.push_back(part.parts);
      }
      entry.parts = join(names);
      if (entry.parts != "other" || entry.flops * 100 > scene.total().flops)
        outline.push_back(std::move(entry));
    }
  }
  return outline;
}

}  // namespace ridgeline
