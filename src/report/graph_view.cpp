#include "ridgeline/report/graph_view.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/json_output.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/graph/cost.hpp"

namespace ridgeline {
namespace {

constexpr std::size_t no_box = SIZE_MAX;
constexpr std::size_t most_listed_tensors = 12;

using GraphBox = GraphView::Box;

// Whether the node has a box. Idle ones are such as a tower's when the step has no image.
bool is_drawn(const Node& node, const Cost& work) {
  if (node.op == Op::View || node.op == Op::Constant) return false;
  return work != Cost{} || is_black_box(node.op);
}

class ViewBuilder {
 public:
  explicit ViewBuilder(const Inspection& inspection)
      : graph_(inspection.graph),
        step_(inspection.step),
        makers_(graph_.tensors.size()),
        box_of_(graph_.nodes.size(), no_box) {}

  std::vector<GraphBox> build() {
    // Caches go in and out of every layer, and show among its tensors.
    for (const TensorId id : graph_.inputs) {
      if (graph_.tensors[id].is_carried() || !elements(graph_.tensors[id], step_)) continue;
      makers_[id] = {boxes_.size()};
      boxes_.push_back({.tensor = id});
    }
    for (NodeId id = 0; id < graph_.nodes.size(); ++id) add(id);
    for (const TensorId id : graph_.outputs) {
      if (!graph_.tensors[id].is_carried()) boxes_.push_back({.tensor = id, .from = makers_[id]});
    }
    house_the_rest();
    return std::move(boxes_);
  }

 private:
  static void unite(std::vector<std::size_t>& all, const std::vector<std::size_t>& more) {
    all.insert(all.end(), more.begin(), more.end());
    std::ranges::sort(all);
    all.erase(std::unique(all.begin(), all.end()), all.end());
  }

  void add(NodeId id) {
    const Node& node = graph_.nodes[id];
    if (node.op == Op::Constant) return;
    std::vector<std::size_t> read;
    for (const TensorId input : node.inputs)
      read.insert(read.end(), makers_[input].begin(), makers_[input].end());
    unite(read, {});
    if (is_drawn(node, cost(graph_, node, step_))) {
      const std::size_t box = node.auxiliary
                                  ? auxiliary_.try_emplace(node.name, boxes_.size()).first->second
                                  : boxes_.size();
      if (box == boxes_.size()) boxes_.emplace_back();
      std::erase(read, box);
      unite(boxes_[box].from, read);
      boxes_[box].nodes.push_back(id);
      box_of_[id] = box;
      read = {box};
    }
    for (const TensorId output : node.outputs) makers_[output] = read;
  }

  // So that a search finds it, a view or a constant goes with the first box that it leads to.
  void house_the_rest() {
    const Flow flow(graph_);
    for (auto id = static_cast<NodeId>(graph_.nodes.size()); id-- > 0;) {
      const Node& node = graph_.nodes[id];
      if (box_of_[id] != no_box || (node.op != Op::View && node.op != Op::Constant)) continue;
      for (const TensorId output : node.outputs) {
        for (const NodeId reader : flow.consumers(output))
          box_of_[id] = std::min(box_of_[id], box_of_[reader]);
        if (box_of_[id] == no_box && !makers_[output].empty() &&
            !boxes_[makers_[output].back()].nodes.empty())
          box_of_[id] = makers_[output].back();
      }
      if (box_of_[id] != no_box) boxes_[box_of_[id]].nodes.push_back(id);
    }
  }

  const Graph& graph_;
  const Step& step_;
  std::vector<GraphBox> boxes_;
  std::vector<std::vector<std::size_t>> makers_;  // By tensor.
  std::vector<std::size_t> box_of_;               // By node.
  std::map<std::string_view, std::size_t> auxiliary_;
};

Cost box_cost(const GraphBox& box, const Inspection& inspection) {
  Cost all;
  for (const NodeId id : box.nodes)
    all.add(cost(inspection.graph, inspection.graph.nodes[id], inspection.step));
  return all;
}

DType box_type(const GraphBox& box, const Inspection& inspection) {
  if (box.nodes.empty()) return inspection.graph.tensors[box.tensor].format.dtype;
  return inspection.runs[box.nodes[0]].precision.value_or(
      compute_dtype(inspection.graph, inspection.graph.nodes[box.nodes[0]]));
}

// The type that it computes in and, if narrower, that of its weights.
std::string box_precision(const GraphBox& box, const Inspection& inspection) {
  const DType type = box_type(box, inspection);
  const Graph& graph = inspection.graph;
  if (!box.nodes.empty() && is_contraction(graph.nodes[box.nodes[0]].op)) {
    for (const TensorId id : graph.nodes[box.nodes[0]].inputs) {
      const Tensor& weight = graph.tensors[id];
      if (weight.kind == Kind::Weight && bits(weight.format.dtype) < bits(type))
        return fmt::format("{}, {} weights", name_of(type), name_of(weight.format.dtype));
    }
  }
  return std::string(name_of(type));
}

// The edges into one copy of a block, with each box as its place in the copy.
struct CopyEdges {
  std::vector<std::pair<std::size_t, std::size_t>> inner;
  std::map<std::size_t, std::vector<std::size_t>> readers;  // Of each box before the copy.

  CopyEdges(std::span<const GraphBox> boxes, std::size_t start, std::size_t length) {
    for (std::size_t i = 0; i < length; ++i) {
      for (const std::size_t from : boxes[start + i].from) {
        if (from >= start) inner.emplace_back(from - start, i);
        if (from < start) readers[from].push_back(i);
      }
    }
  }
};

// Whether one frame tells the truth of the `length` boxes from `start` and of those before them.
// The later copy reads the earlier, which equal branches side by side do not, and no edge skips
// past it. It has the earlier's edges, each from the same box or else from the earlier.
bool continues_chain(std::size_t start, std::size_t length, const std::vector<GraphBox>& boxes,
                     const std::vector<std::size_t>& last_readers) {
  for (std::size_t at = start - length; at < start; ++at) {
    if (last_readers[at] >= start + length) return false;
  }
  CopyEdges earlier(boxes, start - length, length);
  const CopyEdges later(boxes, start, length);
  std::multiset<std::vector<std::size_t>> handed_on;
  for (const auto& [from, readers] : later.readers) {
    if (from + length >= start) {
      handed_on.insert(readers);
    } else if (const auto same = earlier.readers.extract(from); !same || same.mapped() != readers) {
      return false;
    }
  }
  std::multiset<std::vector<std::size_t>> taken_in;
  for (const auto& entry : earlier.readers) taken_in.insert(entry.second);
  return !handed_on.empty() && handed_on == taken_in && later.inner == earlier.inner;
}

std::vector<Repeat> repeats_of(const std::vector<GraphBox>& boxes, const Inspection& inspection) {
  const Graph& graph = inspection.graph;
  std::vector<bool> opens_layer(graph.nodes.size() + 1);
  for (const Block& block : graph.blocks) opens_layer[block.begin] = true;
  std::map<std::string, std::uint64_t> kinds;
  std::vector<std::uint64_t> signatures;
  std::vector<bool> may_start;
  NodeId next = 0;
  for (const GraphBox& box : boxes) {
    const Cost work = box_cost(box, inspection);
    const std::string kind =
        box.nodes.empty() ? std::to_string(signatures.size())
                          : fmt::format("{} {} {} {} {}", graph.nodes[box.nodes[0]].name,
                                        work.flops, work.bytes(), box_precision(box, inspection),
                                        inspection.runs[box.nodes[0]].device);
    signatures.push_back(kinds.try_emplace(kind, kinds.size()).first->second);
    bool opens = graph.is_flat();
    for (; !box.nodes.empty() && next <= box.nodes[0]; ++next) opens |= opens_layer[next];
    may_start.push_back(opens);
  }
  std::vector<std::size_t> last_readers(boxes.size());
  for (std::size_t to = 0; to < boxes.size(); ++to) {
    for (const std::size_t from : boxes[to].from) last_readers[from] = to;
  }
  std::vector<Repeat> repeats;
  for (const auto& [begin, length, count] : find_repeats(signatures, may_start)) {
    for (std::size_t copy = 0; copy < count; ++copy) {
      const std::size_t start = begin + copy * length;
      if (copy > 0 && continues_chain(start, length, boxes, last_readers)) {
        repeats.back().count += 1;
      } else {
        repeats.push_back({start, length, 1});
      }
    }
  }
  std::erase_if(repeats, [](const Repeat& run) { return run.count < (run.length == 1 ? 3 : 2); });
  return repeats;
}

void add_tensors(JsonOutput& facts, const char* role, std::span<const TensorId> ids,
                 const Inspection& inspection) {
  for (const TensorId id : ids.first(std::min(ids.size(), most_listed_tensors))) {
    const Tensor& tensor = inspection.graph.tensors[id];
    facts.push_back(
        JsonOutput::array({tensor.is_stored()    ? "Weight"
                           : tensor.is_carried() ? "Cache"
                                                 : role,
                           fmt::format("{} {}{}{}", name_of(tensor.format.dtype),
                                       describe(tensor.shape, inspection.step),
                                       tensor.growth == Growth::Fixed ? " " : " for each position ",
                                       printable(tensor.name))}));
  }
  if (ids.size() > most_listed_tensors)
    facts.push_back({role, fmt::format("and {} more", ids.size() - most_listed_tensors)});
}

JsonOutput end_json(const GraphBox& box, const Inspection& inspection) {
  const Tensor& tensor = inspection.graph.tensors[box.tensor];
  const char* role = tensor.kind == Kind::Input && box.from.empty() ? "Input" : "Output";
  JsonOutput facts = JsonOutput::array();
  add_tensors(facts, role, {&box.tensor, 1}, inspection);
  return {{"label", tensor.name.empty() ? role : printable(tensor.name)},
          {"shape", describe(tensor.shape, inspection.step)},
          {"ids", JsonOutput::array()},
          {"names", JsonOutput::array()},
          {"facts", facts}};
}

JsonOutput work_json(const GraphBox& box, const Inspection& inspection) {
  const Graph& graph = inspection.graph;
  const Node& node = graph.nodes[box.nodes[0]];
  const NodeRun& run = inspection.runs[box.nodes[0]];
  const Cost work = box_cost(box, inspection);
  std::vector<std::string> names;
  double time_ms = 0;
  double planned_ms = 0;
  for (const NodeId id : box.nodes) {
    for (const std::uint32_t source : graph.nodes[id].sources)
      names.push_back(printable(graph.sources[source].name));
    time_ms += inspection.runs[id].time_ms;
    planned_ms += inspection.runs[id].planned_ms;
  }
  JsonOutput facts = JsonOutput::array();
  const auto fact = [&](const std::string& name, const std::string& value) {
    if (!value.empty()) facts.push_back(JsonOutput::array({name, value}));
  };
  const std::string bound(run.bound ? name_of(*run.bound) : "");
  fact("Op", std::string(name_of(node.op)));
  fact("FLOPs", format_exact(work.flops));
  fact("Bytes moved", format_exact(work.bytes()));
  fact("Of which weights", work.weight_bytes ? format_exact(work.weight_bytes) : "");
  const std::string on =
      inspection.device && !run.device.empty() ? " on " + printable(inspection.device->title) : "";
  fact("Time" + on, time_ms > 0 ? format_time(time_ms)
                    : run.kernel != no_node
                        ? "within that of " + printable(graph.nodes[run.kernel].name)
                        : "");
  fact("Bound by" + on, bound);
  fact("Placed on", printable(run.device));
  fact("Its layer in the plan", planned_ms > 0 ? format_time(planned_ms) : "");
  fact("Precision", box_precision(box, inspection));
  add_tensors(facts, "Input", {node.inputs.begin(), node.inputs.end()}, inspection);
  add_tensors(facts, "Output", {node.outputs.begin(), node.outputs.end()}, inspection);
  return {{"label", printable(node.name)},
          {"shape", node.outputs.empty() || node.auxiliary
                        ? ""
                        : describe(graph.tensors[node.outputs[0]].shape, inspection.step)},
          {"ids", box.nodes},
          {"names", names},
          {"facts", facts},
          {"time", run.device.empty() ? time_ms : planned_ms},
          {"flops", work.flops},
          {"bound", bound},
          {"device", printable(run.device)},
          {"precision", box_precision(box, inspection)}};
}

}  // namespace

GraphView view_of(const Inspection& inspection) {
  GraphView view{.boxes = ViewBuilder(inspection).build()};
  view.repeats = repeats_of(view.boxes, inspection);
  return view;
}

std::string to_json(const GraphView& view, const Inspection& inspection) {
  JsonOutput boxes = JsonOutput::array();
  for (const GraphBox& box : view.boxes) {
    boxes.push_back((box.nodes.empty() ? end_json : work_json)(box, inspection));
    boxes.back()["from"] = box.from;
  }
  JsonOutput repeats = JsonOutput::array();
  for (const Repeat& repeat : view.repeats)
    repeats.push_back(
        {{"begin", repeat.begin}, {"length", repeat.length}, {"count", repeat.count}});
  return JsonOutput{{"boxes", boxes}, {"repeats", repeats}}.dump();
}

}  // namespace ridgeline
