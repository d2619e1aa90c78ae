#include "ridgeline/semantic/profile.hpp"

#include <algorithm>

#include "ridgeline/graph/precision.hpp"

namespace ridgeline {
namespace {

std::vector<OpSummary> summarize_ops(const Scene& scene) {
  std::map<Op, OpSummary> by_op;
  for (NodeId id = 0; id < scene.size(); ++id) {
    const Op op = scene.node(id).op;
    if (op == Op::View || op == Op::AllReduce) continue;
    OpSummary& summary = by_op.try_emplace(op, OpSummary{.op = op}).first->second;
    summary.count += 1;
    summary.cost.add(scene.cost_of(id));
  }
  std::vector<OpSummary> ops;
  for (const auto& entry : by_op) ops.push_back(entry.second);
  std::ranges::stable_sort(ops, std::greater(),
                           [](const OpSummary& summary) { return summary.cost.flops; });
  return ops;
}

// When weights are most of the traffic, their size sets the time.
std::optional<Hint> weight_traffic_advice(const Scene& scene) {
  Count saved;
  if (2 * scene.total().weight_bytes <= scene.total().bytes()) return std::nullopt;
  const Graph& graph = scene.graph();
  NodeId counted = no_node;
  for (const Matrix& matrix : quantizable_matrices(graph)) {
    const Tensor& weight = scene.tensor(matrix.tensor);
    const int width = bits(weight.format.dtype);
    if (width <= 8) return std::nullopt;  // Whoever quantised it chose what to leave out.
    if (matrix.is_head || graph.blocks[weight.block].tower || matrix.node == counted) continue;
    counted = matrix.node;
    saved += scene.cost_of(counted).weight_bytes / width * (width - 8);
  }
  if (!saved) return std::nullopt;
  return Hint{.text =
                  "weights are most of the traffic: at 8 bits this step would read {bytes} less, "
                  "and a larger batch shares them",
              .bytes = saved,
              .advice = Advice::LargerBatch};
}

}  // namespace

WorkloadProfile recognize(const Graph& graph, const Step& step) {
  const Scene scene(graph, step);
  WorkloadProfile profile{.phase = find_phase(scene),
                          .patterns = find_patterns(scene),
                          .ops = summarize_ops(scene),
                          .total = scene.total()};
  const Survey survey(scene, profile.patterns);
  profile.classification = classify(survey);
  profile.structure = describe_structure(survey, profile.patterns);
  profile.context = module_contexts(scene, profile.patterns, profile.phase);
  std::vector<Hint> hints;
  for (const Finding& finding : profile.patterns)
    hints.insert(hints.end(), finding.hints.begin(), finding.hints.end());
  if (const auto advice = weight_traffic_advice(scene)) hints.push_back(*advice);
  profile.hints = rank_hints(hints, scene.total());
  return profile;
}

}  // namespace ridgeline
