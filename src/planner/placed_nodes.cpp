#include "ridgeline/planner/placed_nodes.hpp"

#include <algorithm>
#include <unordered_map>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/planner/chain.hpp"

namespace ridgeline {

void show_placement(Inspection& inspection, const ExecutionPlan& plan) {
  if (!plan.feasible)
    throw Error("the plan is not feasible, so it places nothing", "plan again with looser limits");
  const Graph& graph = inspection.graph;
  const std::vector<std::string> names = unique_node_names(graph);
  std::unordered_map<std::string_view, NodeRun*> runs;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    for (const std::uint32_t source : graph.nodes[id].sources)
      runs.emplace(names[source], &inspection.runs[id]);
  }
  const auto other_model = [&](const std::string& cause) {
    return Error(fmt::format("the plan is not one of this step of {}: {}", graph.info.name, cause),
                 "give the model that it was made for, with the same options");
  };
  for (const TensorId id : graph.inputs) {
    const Tensor& input = graph.tensors[id];
    const auto planned = std::ranges::find(plan.model.shapes, input.name,
                                           [](const auto& each) { return each.first; });
    const std::string own = describe(input.shape, inspection.step);
    if (planned != plan.model.shapes.end() && own != "[" + join(planned->second) + "]")
      throw other_model(fmt::format("it is for {} of [{}], and here that is {}", input.name,
                                    join(planned->second), own));
  }
  if (const Count flops = plan.model.step_flops; flops && flops != inspection.profile.total.flops)
    throw other_model(fmt::format("it is for a step of {} FLOPs, and this one has {}",
                                  format_exact(flops),
                                  format_exact(inspection.profile.total.flops)));
  std::unordered_map<std::string_view, std::pair<const Fragment*, std::size_t>> places;
  for (const Fragment& fragment : plan.fragments) {
    for (std::size_t i = 0; i < fragment.nodes.size(); ++i)
      places[fragment.nodes[i]] = {&fragment, i};
  }
  if (places.size() != names.size())
    throw other_model(
        fmt::format("it places {} nodes, and the model has {}", places.size(), names.size()));
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    for (const std::uint32_t source : graph.nodes[id].sources) {
      const auto place = places.find(names[source]);
      if (place == places.end()) throw other_model("it does not place " + names[source]);
      const auto [fragment, i] = place->second;
      inspection.runs[id].device = fragment->device;
      inspection.runs[id].precision =
          i < fragment->node_precisions.size() ? fragment->node_precisions[i] : fragment->precision;
    }
  }
  for (const PlannedLayer& layer : plan.layers) {
    const auto run = runs.find(layer.name);
    if (run == runs.end()) continue;
    if (layer.precision) run->second->precision = layer.precision;
    run->second->planned_ms += layer.time_ms;
  }
}

}  // namespace ridgeline
