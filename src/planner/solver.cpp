#include "ridgeline/planner/solver.hpp"

#include <algorithm>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/planner/search.hpp"

namespace ridgeline {
namespace {

// The limits that the search enforces. Most never bind and each makes it slower, so one is taken in
// only once an answer has broken it; an answer that breaks none is the best under them all.
class ActiveLimits {
 public:
  ActiveLimits(const CostTable& table, const Limits& limits) : table_(table), limits_(limits) {
    if (limits.transitions && *limits.transitions <= 16) count(std::nullopt, *limits.transitions);
  }

  /// Whether the assignment broke one.
  bool learn_from(const Assignment& assignment) {
    const Evaluation cost = evaluate(table_, assignment);
    if (limits_.transitions && cost.transitions > *limits_.transitions) {
      count(std::nullopt, *limits_.transitions);
      return true;
    }
    for (std::uint32_t d = 0; d < table_.devices.size(); ++d) {
      const CostDevice& device = table_.devices[d];
      if (device.max_fragments && cost.fragments[d] > device.max_fragments) {
        count(d, device.max_fragments);
        return true;
      }
      if (device.memory_bytes && cost.memory.at(device.memory_pool) > *device.memory_bytes &&
          std::ranges::count(pools_, &device) == 0) {
        pools_.push_back(&device);
        return true;
      }
    }
    return false;
  }

  search::Problem problem(std::size_t most_labels) const {
    const bool by_time = limits_.objective == Objective::Time;
    search::Problem problem{.layers = table_.layers.size(),
                            .devices = table_.devices.size(),
                            .width = 2 + pools_.size(),
                            .counters = counters_,
                            .most_labels = most_labels};
    const auto add = [&](std::vector<double>& figures, double time_ms, double energy_mj) {
      figures.push_back(by_time ? time_ms : energy_mj);
      figures.push_back(by_time ? energy_mj : time_ms);
    };
    add(problem.limits, with_rounding(limits_.latency_ms.value_or(search::unlimited)),
        with_rounding(limits_.energy_mj.value_or(search::unlimited)));
    for (const CostDevice* pool : pools_) problem.limits.push_back(pool->memory_bytes->real());
    const LayerCost never{search::unlimited, search::unlimited};
    for (const CostLayer& layer : table_.layers) {
      for (std::size_t d = 0; d < problem.devices; ++d) {
        const LayerCost cost = layer.costs[d].value_or(never);
        add(problem.run, cost.time_ms, cost.energy_mj);
        for (const CostDevice* pool : pools_) {
          const bool shares = table_.devices[d].memory_pool == pool->memory_pool;
          problem.run.push_back(shares ? cost.memory_bytes.real() : 0);
        }
        for (std::size_t to = 0; to < problem.devices; ++to) {
          const Transition hop = to == d ? Transition{} : table_.transition(d, to);
          add(problem.hop, hop.time_ms(layer.output_bytes), hop.energy_mj(layer.output_bytes));
        }
      }
    }
    return problem;
  }

 private:
  void count(std::optional<std::uint32_t> device, Count limit) {
    counters_.push_back({device, static_cast<std::uint32_t>(limit.value())});
  }

  const CostTable& table_;
  const Limits& limits_;
  std::vector<search::Counter> counters_;
  std::vector<const CostDevice*> pools_;
};

}  // namespace

Evaluation evaluate(const CostTable& table, const Assignment& assignment) {
  if (assignment.size() != table.layers.size()) {
    throw Error(
        fmt::format("{} devices are assigned to {} layers", assignment.size(), table.layers.size()),
        "assign one to each");
  }
  Evaluation total{.fragments = std::vector<Count>(table.devices.size())};
  std::vector<Count> memory(table.devices.size());
  for (std::size_t i = 0; i < assignment.size(); ++i) {
    const CostLayer& layer = table.layers[i];
    const std::uint32_t device = assignment[i];
    if (device >= layer.costs.size() || !layer.costs[device]) {
      throw Error(
          fmt::format("the layer '{}' is assigned to a device that cannot run it", layer.name),
          "assign it to one that has a cost for it");
    }
    const bool moves = i > 0 && assignment[i - 1] != device;
    if (moves) {
      const Transition& hop = table.transition(assignment[i - 1], device);
      total.time_ms += hop.time_ms(table.layers[i - 1].output_bytes);
      total.energy_mj += hop.energy_mj(table.layers[i - 1].output_bytes);
      total.transitions += 1;
    }
    if (moves || i == 0) total.fragments[device] += 1;
    total.time_ms += layer.costs[device]->time_ms;
    total.energy_mj += layer.costs[device]->energy_mj;
    memory[device] += layer.costs[device]->memory_bytes;
  }
  for (std::size_t d = 0; d < memory.size(); ++d)
    total.memory[table.devices[d].memory_pool] += memory[d];
  return total;
}

std::string broken_limit(const CostTable& table, const Limits& limits, const Evaluation& cost) {
  const auto exceeds = [](double value, std::optional<double> limit) {
    return limit && value > with_rounding(with_rounding(*limit));
  };
  if (exceeds(cost.energy_mj, limits.energy_mj)) return "over the energy target";
  if (exceeds(cost.time_ms, limits.latency_ms)) return "over the latency limit";
  if (limits.transitions && cost.transitions > *limits.transitions) return "too many transitions";
  for (std::size_t d = 0; d < table.devices.size(); ++d) {
    const CostDevice& device = table.devices[d];
    const Count needed = cost.memory.at(device.memory_pool);
    if (device.max_fragments && cost.fragments[d] > device.max_fragments)
      return fmt::format("more than {} fragments on {}", device.max_fragments, device.name);
    if (device.memory_bytes && needed > *device.memory_bytes) {
      return fmt::format("needs {} of the {} that {} has free", format_bytes(needed),
                         format_bytes(*device.memory_bytes), device.memory_pool);
    }
  }
  return "";
}

Solution solve_exactly(const CostTable& table, const Limits& limits, std::size_t most_labels) {
  for (ActiveLimits active(table, limits);;) {
    search::Found found = search::best_path(active.problem(most_labels));
    if (!found.path || !active.learn_from(*found.path))
      return {std::move(found.path), found.proven, found.bound};
  }
}

Frontier find_frontier(const CostTable& table, std::optional<Count> max_transitions) {
  const Limits limits{.transitions = max_transitions};
  for (ActiveLimits active(table, limits);;) {
    search::Front front = search::pareto_paths(active.problem(default_label_cap / 3));
    if (std::ranges::none_of(front.paths,
                             [&](const Assignment& plan) { return active.learn_from(plan); }))
      return {std::move(front.paths), front.complete};
  }
}

}  // namespace ridgeline
