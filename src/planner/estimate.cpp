#include "ridgeline/planner/estimate.hpp"

#include <algorithm>
#include <set>

#include "ridgeline/core/format.hpp"
#include "ridgeline/graph/convert.hpp"
#include "ridgeline/graph/storage.hpp"
#include "ridgeline/planner/support.hpp"
#include "ridgeline/planner/travel.hpp"
#include "ridgeline/timing/step_timer.hpp"

namespace ridgeline {
namespace {

// A processor with only the modes that the user leaves it.
Processor restricted(Processor processor, const Platform& platform, const PrecisionChoice& choice) {
  for (const auto& [name, dtype] : choice.fixed) {
    if (platform.processor(name).name != processor.name) continue;
    std::vector<std::string_view> known;
    for (const Mode& mode : processor.modes) known.push_back(name_of(mode.dtype));
    std::erase_if(processor.modes,
                  [wanted = dtype](const Mode& mode) { return mode.dtype != wanted; });
    if (processor.modes.empty()) {
      throw Error(fmt::format("{} does not run in {}", processor.name, name_of(dtype)),
                  "choose from " + join(known));
    }
  }
  return processor;
}

// A quantised layer runs as it is where that is possible.
const Mode* mode_for(const Processor& processor, DType own, std::optional<DType> minimum) {
  const auto same = std::ranges::find(processor.modes, own, &Mode::dtype);
  if (bits(own) < 16 && same != processor.modes.end()) return &*same;
  const auto allowed = std::ranges::find_if(
      processor.modes, [&](const Mode& mode) { return !is_too_low(mode.dtype, own, minimum); });
  return allowed == processor.modes.end() ? nullptr : &*allowed;
}

// ONNX Runtime's quantiser takes Conv, and Gemm and MatMul with a weight, in the main graph; and
// between those, sums, ReLUs, pools and copies. All else stays in the model's own type.
bool is_quantised_by_runtime(const Graph& graph, const Node& node) {
  const auto has_source = [&](std::string_view types) {
    return std::ranges::any_of(node.sources, [&](std::uint32_t id) {
      return std::ranges::count(split(types, ' '), graph.sources[id].type) > 0;
    });
  };
  if (node.op == Op::Conv || node.op == Op::Linear) {
    return graph.info.source == "onnx" ? has_source("Conv Gemm MatMul")
                                       : !has_source("torchvision.deform_conv2d");
  }
  return node.op == Op::Pool || node.op == Op::Copy || node.op == Op::View ||
         node.function == Function::Add || node.function == Function::Relu ||
         node.function == Function::Clip || node.function == Function::BatchNorm;
}

// The type that a node of a layer runs in, when its device is set to `mode`.
DType running_type(const Chain& chain, std::size_t layer, const Node& node,
                   const Processor& processor, DType mode) {
  const DType own = *chain.layers[layer].precision;
  // TensorRT chooses its own kernels, and a config is never built.
  const bool by_runtime = mode == DType::Int8 && bits(own) > 8 && chain.graph.is_flat() &&
                          processor.runtime.provider != "TensorrtExecutionProvider";
  return by_runtime && !is_quantised_by_runtime(chain.graph, node) ? own : mode;
}

Count resident_bytes(const Graph& graph, const std::vector<NodeId>& nodes, const Step& step) {
  std::set<TensorId> held;
  Count total;
  for (const NodeId id : nodes) {
    const Node& node = graph.nodes[id];
    for (const IdList* operands : {&node.inputs, &node.outputs}) {
      for (const TensorId operand : *operands) {
        const Tensor& tensor = graph.tensors[graph.storage_of(operand)];
        if (!tensor.is_persistent() || !held.insert(graph.storage_of(operand)).second) continue;
        total += bytes(tensor, step);
      }
    }
  }
  return total;
}

// Why the processor cannot run a layer in `mode`; empty if it can.
std::string layer_refusal(const Chain& chain, std::size_t layer, const Processor& processor,
                          DType mode) {
  for (const NodeId id : chain.groups[layer].source) {
    std::string refusal =
        refusal_of(processor, mode, chain.source_graph, chain.source_graph.nodes[id], chain.step);
    if (!refusal.empty()) return refusal;
  }
  for (const NodeId id : chain.groups[layer].lifted) {
    const Node& node = chain.graph.nodes[id];
    const DType used = running_type(chain, layer, node, processor, mode);
    if (is_contraction(node.op) && used != mode && !is_float(peak_dtype(processor.device, used)))
      return "ONNX Runtime does not quantise its product, and the device has no wider type";
  }
  return "";
}

// `converted` is a copy of the chain's graph, to which each processor in turn gives its types.
void estimate_on(CostTable& table, const Chain& chain, Graph& converted, const Processor& processor,
                 std::optional<DType> minimum) {
  std::vector<const Mode*> modes;  // By layer; null if it has none that is allowed.
  std::vector<DType> types(converted.nodes.size());
  for (std::size_t i = 0; i < chain.layers.size(); ++i) {
    const DType own = *chain.layers[i].precision;
    const Mode* mode = modes.emplace_back(mode_for(processor, own, minimum));
    for (const NodeId id : chain.groups[i].lifted) {
      const Node& node = chain.graph.nodes[id];
      types[id] = mode == nullptr ? own : running_type(chain, i, node, processor, mode->dtype);
      convert_node(converted, chain.graph, id, own, types[id]);
    }
  }
  const KernelModel kernels(processor.device);
  const StepTimer timer(converted, kernels, assumed_fusion(converted, kernels));
  std::vector<double> node_ms(types.size());
  for (Launch launch : timer.launches()) {
    launch.dtype = types[launch.main];
    node_ms[launch.main] = timer.time(launch, chain.step).time_ms;
  }
  for (std::size_t i = 0; i < table.layers.size(); ++i) {
    CostLayer& layer = table.layers[i];
    const Mode* mode = modes[i];
    layer.refusals.push_back(mode == nullptr
                                 ? fmt::format("{} {}", below_minimum, name_of(*minimum))
                                 : layer_refusal(chain, i, processor, mode->dtype));
    auto& result = layer.costs.emplace_back();
    if (mode == nullptr || !layer.refusals.back().empty()) continue;
    const std::vector<NodeId>& nodes = chain.groups[i].lifted;
    double time_ms = 0;
    for (const NodeId id : nodes) time_ms += node_ms[id];
    result = LayerCost{time_ms, time_ms * mode->power_w,
                       resident_bytes(converted, nodes, chain.step), mode->dtype, Basis::Estimated};
  }
}

// What a kernel hands on within itself does not reach the memory.
void count_work(CostTable& table, const Chain& chain, const Device& device) {
  std::vector<Cost> work(chain.graph.nodes.size());
  for (const Launch& launch :
       launches_of(chain.graph, assumed_fusion(chain.graph, KernelModel(device))))
    work[launch.main] = cost(chain.graph, launch, chain.step);
  for (std::size_t i = 0; i < table.layers.size(); ++i) {
    for (const NodeId id : chain.groups[i].lifted) {
      table.layers[i].moved_bytes += work[id].bytes();
      table.layers[i].flops += work[id].flops;
    }
  }
}

// That of the first memory that several processors share.
std::optional<Contention> assumed_contention(const Platform& platform) {
  for (const Processor& processor : platform.processors) {
    Count units;
    double gb_per_s = 0;
    for (const Processor& other : platform.processors) {
      if (other.memory_pool != processor.memory_pool) continue;
      units += other.count;
      gb_per_s = std::max(gb_per_s, other.device.memory_gb_per_s);
    }
    if (units > 1) return Contention{1, gb_per_s, Basis::Estimated};
  }
  return std::nullopt;
}

// Tensors cross in the wider of the two ends' precisions.
Transition estimate_transition(const Route& route, DType own, DType from, DType to) {
  const double share =
      std::min(std::max(bits(from), bits(to)), bits(own)) / static_cast<double>(bits(own));
  return transition_over(route, share);
}

}  // namespace

bool is_too_low(DType used, DType own, std::optional<DType> minimum) {
  return minimum && bits(used) < bits(own) && bits(used) < bits(*minimum);
}

double power_of(const Processor& processor, std::optional<DType> dtype) {
  const auto mode = std::ranges::find(processor.modes, dtype, &Mode::dtype);
  return (mode == processor.modes.end() ? processor.modes[0] : *mode).power_w;
}

std::string UntriedType::warning() const {
  return fmt::format(
      "{0} is costed in {1} alone; --precision {0}:{2} may save more time and energy", device,
      name_of(used), name_of(narrower));
}

std::vector<UntriedType> untried_types(const Chain& chain, const Platform& platform,
                                       const PrecisionChoice& precision) {
  const DType own = chain.graph.info.dtype;
  std::vector<UntriedType> types;
  for (const Processor& listed : platform.processors) {
    const Processor processor = restricted(listed, platform, precision);
    const Mode* used = mode_for(processor, own, precision.minimum);
    if (used == nullptr) continue;
    const auto narrower = std::ranges::find_if(processor.modes, [&](const Mode& mode) {
      return bits(mode.dtype) < bits(used->dtype) &&
             !is_too_low(mode.dtype, own, precision.minimum);
    });
    if (narrower != processor.modes.end())
      types.push_back({processor.name, used->dtype, narrower->dtype});
  }
  return types;
}

CostTable estimate_costs(const Chain& chain, const Platform& platform,
                         const PrecisionChoice& precision) {
  CostTable table{.layers = chain.layers,
                  .transition_basis = Basis::Estimated,
                  .energy_basis = Basis::Estimated,
                  .model = chain.record,
                  .platform = platform.document,
                  .warnings = chain.graph.info.warnings,
                  .inputs = chain.inputs};
  const Count activations = peak_activation_bytes(chain.graph, chain.step);
  const DType own = chain.graph.info.dtype;
  Graph converted = chain.graph;
  std::vector<DType> usual;
  for (const Processor& listed : platform.processors) {
    const Processor processor = restricted(listed, platform, precision);
    const Count capacity = processor.device.memory_bytes;
    table.devices.push_back({processor.name, processor.kind, processor.node,
                             processor.max_fragments, processor.memory_pool,
                             capacity - min(capacity, activations), processor.max_weight_bytes,
                             processor.max_internal_bytes, processor.static_shapes});
    estimate_on(table, chain, converted, processor, precision.minimum);
    const Mode* mode = mode_for(processor, own, precision.minimum);
    usual.push_back(mode == nullptr ? own : mode->dtype);
  }
  for (std::size_t from = 0; from < usual.size(); ++from) {
    for (std::size_t to = 0; to < usual.size(); ++to) {
      table.transitions.push_back(from == to
                                      ? Transition{}
                                      : estimate_transition(platform.route(table.devices[from].name,
                                                                           table.devices[to].name),
                                                            own, usual[from], usual[to]));
    }
  }
  count_traffic(table);
  table.contention = assumed_contention(platform);
  count_work(table, chain, platform.processors[0].device);
  link_to_host(table, platform);
  for (const UntriedType& type : untried_types(chain, platform, precision))
    table.warnings.push_back(type.warning());
  if (!platform.caveat.empty()) table.warnings.push_back(platform.caveat);
  return table;
}

}  // namespace ridgeline
