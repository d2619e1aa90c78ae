#include "ridgeline/recognition/profile.hpp"

#include <algorithm>

#include "ridgeline/graph/precision.hpp"

namespace ridgeline {
namespace {

std::vector<OpSummary> summarize_ops(const Scene& scene) {
  std::map<Op, OpSummary> by_op;
  for (NodeId id = 0; id < scene.size(); ++id) {
    const Op op = scene.node(id).op;
    if (op == Op::View) continue;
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
  std::vector<TensorId> wide;
  std::vector<Relief> reliefs;
  if (2 * scene.total().weight_bytes <= scene.total().bytes()) return std::nullopt;
  for (const Matrix& matrix : quantizable_matrices(scene.graph())) {
    // A model that is partly quantised gets no advice: the rest was left wide on purpose.
    if (bits(scene.tensor(matrix.tensor).format.dtype) <= 8) return std::nullopt;
  }
  for (NodeId id = 0; id < scene.size(); ++id) {
    const Node& node = scene.node(id);
    const bool reads_matrices = is_contraction(node.op) || node.op == Op::Embedding ||
                                node.op == Op::Gather || node.op == Op::Control;
    const TensorId largest = reads_matrices && !node.auxiliary ? scene.weight_of(id) : no_tensor;
    if (largest == no_tensor || scene.tensor(largest).kind != Kind::Weight) continue;
    const int width = bits(scene.tensor(largest).format.dtype);
    if (width <= 8) continue;
    std::ranges::copy_if(node.inputs, std::back_inserter(wide), [&](TensorId operand) {
      return scene.tensor(operand).kind == Kind::Weight && scene.tensor(operand).shape.size() > 1;
    });
    reliefs.push_back({id, scene.cost_of(id).weight_bytes / width * (width - 8)});
    saved += reliefs.back().bytes;
  }
  if (!saved) return std::nullopt;
  return Hint{.text =
                  "weights are most of the traffic: at 8 bits this step would read {bytes} less, "
                  "and a larger batch shares them",
              .bytes = saved,
              .advice = Advice::LargerBatch,
              .reliefs = std::move(reliefs),
              .change = [wide](Graph& graph) {
                for (const TensorId id : wide) graph.tensors[id].format = {.dtype = DType::Int8};
              }};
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
  profile.categorization = categorize(survey, profile.classification);
  profile.structure = describe_structure(survey, profile.patterns, profile.categorization.category);
  profile.context = module_contexts(scene, profile.patterns, profile.phase);
  std::vector<Hint> hints;
  for (const Finding& finding : profile.patterns)
    hints.insert(hints.end(), finding.hints.begin(), finding.hints.end());
  if (const auto advice = weight_traffic_advice(scene)) hints.push_back(*advice);
  profile.hints = rank_hints(hints, scene.total());
  return profile;
}

}  // namespace ridgeline
