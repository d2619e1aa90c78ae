#include "ridgeline/model/inspect.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "ridgeline/core/format.hpp"
#include "ridgeline/graph/cost.hpp"
#include "ridgeline/graph/precision.hpp"
#include "ridgeline/graph/storage.hpp"
#include "ridgeline/graph/unroll.hpp"
#include "ridgeline/timing/step_timer.hpp"

namespace ridgeline {
namespace {

// A hint that saves less of the step than this is not worth a line.
constexpr double least_saved_share = 0.001;

double whole_step_ms(const Graph& graph, const Step& step, const KernelModel& kernels) {
  const StepTimer timer(graph, kernels, assumed_fusion(graph, kernels));
  double total_ms = 0;
  for (const Launch& launch : timer.launches()) total_ms += timer.time(launch, step).time_ms;
  return total_ms;
}

Cost relieved(Cost work, Relief relief) {
  for (Count* part : {&work.input_bytes, &work.output_bytes, &work.weight_bytes}) {
    const Count taken = min(*part, relief.bytes);
    *part -= taken;
    relief.bytes -= taken;
  }
  work.flops -= min(work.flops, relief.flops);
  return work;
}

// The hint to run in a type that the device multiplies faster, if there is one.
std::optional<Hint> narrower_type_hint(const Inspection& inspection, const Device& device) {
  const Graph& graph = inspection.graph;
  const auto matrices = quantizable_matrices(graph);
  const auto is_narrow = [&](const Matrix& matrix) {
    return bits(graph.tensors[matrix.tensor].format.dtype) < 16;
  };
  const DType type = bits(graph.info.dtype) > 16 ? DType::Fp16 : DType::Fp8;
  if (matrices.empty() || std::ranges::any_of(matrices, is_narrow) ||
      !device.peak_tflops.contains(type))
    return std::nullopt;
  Hint hint{.text = fmt::format("{} in {}, if the accuracy allows it; --weight-dtype {} shows that",
                                type == DType::Fp16 ? "run the model" : "multiply the matrices",
                                name_of(type), name_of(type)),
            .change = [type](Graph& changed) { set_weight_dtype(changed, name_of(type)); }};
  Graph changed = graph;
  try {
    hint.change(changed);
  } catch (const Error&) {
    return std::nullopt;  // Some other weight is quantised already.
  }
  const Count before = inspection.profile.total.bytes();
  hint.bytes = before - min(before, cost(changed, inspection.step).bytes());
  return hint;
}

class DeviceTimes {
 public:
  DeviceTimes(Inspection& inspection, const KernelModel& kernels)
      : inspection_(inspection),
        kernels_(kernels),
        timer_(inspection.graph, kernels, assumed_fusion(inspection.graph, kernels)),
        launch_of_(inspection.graph.nodes.size()) {}

  void time_nodes() {
    for (const Launch& launch : timer_.launches()) {
      const Timing timing = timer_.time(launch, inspection_.step);
      inspection_.time_ms += timing.time_ms;
      inspection_.runs[launch.main].time_ms = timing.time_ms;
      for (const NodeId id : launch.nodes) {
        launch_of_[id] = &launch;
        if (timing.time_ms > 0) inspection_.runs[id].bound = timing.bound;
        if (id != launch.main) inspection_.runs[id].kernel = launch.main;
      }
    }
  }

  double saved_ms(const Hint& hint) const {
    const Step& step = inspection_.step;
    if (hint.change) {
      Graph changed = inspection_.graph;
      hint.change(changed);
      return inspection_.time_ms - whole_step_ms(changed, step, kernels_);
    }
    std::map<const Launch*, Cost> works;
    const auto work_of = [&](NodeId id) -> Cost* {
      const Launch* launch = id < launch_of_.size() ? launch_of_[id] : nullptr;
      if (launch == nullptr) return nullptr;
      return &works.try_emplace(launch, cost(inspection_.graph, *launch, step)).first->second;
    };
    for (const Relief& relief : hint.reliefs) {
      Cost* work = work_of(relief.node);
      if (work == nullptr) continue;
      *work = relieved(*work, relief);
      if (Cost* host = work_of(relief.host)) host->add(std::exchange(*work, {}));
    }
    double saved = 0;
    for (const auto& [launch, work] : works)
      saved += inspection_.runs[launch->main].time_ms - timer_.time(*launch, step, work).time_ms;
    return saved;
  }

 private:
  Inspection& inspection_;
  const KernelModel& kernels_;
  StepTimer timer_;
  std::vector<const Launch*> launch_of_;  // By node.
};

void time_on(Inspection& inspection, const KernelModel& kernels) {
  const Device& device = kernels.device();
  auto& warnings = inspection.graph.info.warnings;
  if (!device.caveat.empty()) warnings.push_back(device.caveat);
  DeviceTimes times(inspection, kernels);
  times.time_nodes();
  std::vector<Hint>& hints = inspection.profile.hints;
  if (auto hint = narrower_type_hint(inspection, device)) hints.push_back(std::move(*hint));
  for (Hint& hint : hints) {
    if (hint.saves && (hint.bytes || hint.flops || hint.change))
      hint.saved_ms = times.saved_ms(hint);
  }
  std::erase_if(hints, [&](const Hint& hint) {
    return hint.saved_ms && *hint.saved_ms < least_saved_share * inspection.time_ms;
  });
  std::ranges::stable_sort(hints, std::greater(), &Hint::saved_ms);
}

}  // namespace

Inspection inspect(Model model, const InspectOptions& options) {
  Inspection inspection{.step = model.step, .device = options.device};
  if (options.device &&
      storage(model.graph, model.step).total_bytes() > options.device->memory_bytes)
    model.graph.info.warnings.push_back(
        fmt::format("the step does not fit in the memory of one {}, and is timed as if it did",
                    options.device->title));
  inspection.graph = model.graph.is_flat() ? std::move(model.graph) : unroll(model.graph);
  inspection.runs.resize(inspection.graph.nodes.size());
  try {
    inspection.profile = recognize(inspection.graph, model.step);
    if (options.device) time_on(inspection, KernelModel(*options.device, options.fits));
  } catch (const Error& error) {
    throw error.within(inspection.graph.info.name);
  }
  return inspection;
}

}  // namespace ridgeline
