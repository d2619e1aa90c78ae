// The module hierarchy, from whatever names a model has kept.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ridgeline/core/format.hpp"
#include "ridgeline/recognition/structure.hpp"

namespace ridgeline {
namespace {

constexpr std::size_t deepest_module = 12;

// Exporters name nodes "/encoder/layer.0/MatMul", or leave only their weights' names to go by.
std::string module_path(const Scene& scene, NodeId id) {
  const Node& node = scene.node(id);
  std::optional<std::string_view> shared;
  for (const std::uint32_t source : node.sources) {
    const std::string_view name = scene.graph().sources[source].name;
    const std::string_view folder = name.substr(0, name.rfind('/') + 1);
    if (!shared) shared = folder;
    while (!folder.starts_with(*shared)) {
      shared->remove_suffix(1);
      shared = shared->substr(0, shared->rfind('/') + 1);
    }
  }
  std::string path(shared.value_or(""));
  const TensorId weight =
      path.empty() && scene.graph().info.source == "onnx" ? scene.weight_of(id) : no_tensor;
  if (weight != no_tensor) {
    const std::string& name = scene.tensor(scene.graph().storage_of(weight)).name;
    path = name.substr(0, name.rfind('.') + 1);
  }
  std::ranges::replace(path, '/', '.');
  return path;
}

bool is_number(std::string_view part) {
  return part.find_first_not_of("0123456789") == std::string_view::npos;
}

class Hierarchy {
 public:
  // The summaries of a module and of all that hold it.
  const std::vector<std::size_t>& enter(const std::string& path) {
    if (path == last_path_) return chain_;
    last_path_ = path;
    chain_.clear();
    std::string general;
    std::string exact;
    for (const auto part : split(path, '.')) {
      if (part.empty() || chain_.size() == deepest_module) continue;
      general.append(general.empty() ? "" : ".").append(is_number(part) ? "*" : part);
      exact.append(".").append(part);
      const auto [place, fresh] = places_.try_emplace(general, modules.size());
      if (fresh) modules.push_back({.path = general});
      if (seen_.insert(exact).second) modules[place->second].count += 1;
      chain_.push_back(place->second);
    }
    return chain_;
  }

  std::vector<ModuleSummary> modules;

 private:
  std::unordered_map<std::string, std::size_t> places_;
  std::unordered_set<std::string> seen_;
  std::string last_path_;
  std::vector<std::size_t> chain_;
};

}  // namespace

std::vector<ModuleSummary> summarize_modules(const Scene& scene) {
  const Graph& graph = scene.graph();
  Hierarchy hierarchy;
  for (const ModuleCall& call : graph.modules) {
    const auto& chain = hierarchy.enter(call.path);
    if (!chain.empty()) hierarchy.modules[chain.back()].type = call.type;
  }
  std::vector<bool> counted(graph.tensors.size());
  for (NodeId id = 0; id < scene.size(); ++id) {
    if (scene.cost_of(id) == Cost{} && scene.weight_of(id) == no_tensor) continue;
    const std::string path = module_path(scene, id);
    for (const std::size_t place : hierarchy.enter(path)) {
      hierarchy.modules[place].flops += scene.cost_of(id).flops;
      hierarchy.modules[place].nodes.push_back(id);
    }
    for (const TensorId input : scene.node(id).inputs) {
      const TensorId root = graph.storage_of(input);
      const Tensor& weight = graph.tensors[root];
      if (weight.kind != Kind::Weight || counted[root]) continue;
      counted[root] = true;
      // A trace names each weight by its own module, which a merged node no longer tells.
      const std::string owner =
          graph.info.source == "trace" ? weight.name.substr(0, weight.name.rfind('.') + 1) : path;
      for (const std::size_t place : hierarchy.enter(owner)) {
        hierarchy.modules[place].parameters +=
            weight.values ? weight.values : scene.elements_of(root);
      }
    }
  }
  return std::move(hierarchy.modules);
}

}  // namespace ridgeline
