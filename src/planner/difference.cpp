#include "ridgeline/planner/difference.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/units.hpp"

namespace ridgeline {
namespace {

using NamedRuns = std::vector<std::pair<std::string, std::optional<Difference::Run>>>;

// A layer that only the second has goes after the one that it follows there. Layers of one name
// are paired in their order.
std::vector<Difference::Layer> matched(const NamedRuns& before, const NamedRuns& after) {
  std::multimap<std::string_view, std::size_t> unpaired;
  std::vector<std::vector<Difference::Layer>> following(before.size() + 1);
  for (std::size_t i = 0; i < before.size(); ++i) {
    unpaired.emplace(before[i].first, i + 1);
    following[i + 1].push_back({before[i].first, before[i].second});
  }
  std::size_t latest = 0;
  for (const auto& [name, run] : after) {
    const auto namesake = unpaired.lower_bound(name);
    if (namesake == unpaired.end() || namesake->first != name) {
      following[latest].push_back({name, std::nullopt, run});
      continue;
    }
    latest = namesake->second;
    following[latest][0].after = run;
    unpaired.erase(namesake);
  }
  std::vector<Difference::Layer> layers;
  for (auto& group : following) std::ranges::move(group, std::back_inserter(layers));
  std::erase_if(layers,
                [](const Difference::Layer& layer) { return !layer.before && !layer.after; });
  return layers;
}

void add_doubts(Difference& result, const ModelRecord& before, const ModelRecord& after) {
  if (!before.hash.empty() && !after.hash.empty() && before.hash != after.hash)
    result.warnings.emplace_back(
        "the two are of different model files, so layers of one name may do different work");
  if ((!before.shapes.empty() && !after.shapes.empty() && before.shapes != after.shapes) ||
      (before.hash == after.hash && before.step_flops && after.step_flops &&
       before.step_flops != after.step_flops))
    result.warnings.emplace_back("the two are for different sizes of the inputs");
  if (result.before.basis != result.after.basis)
    result.warnings.push_back(fmt::format("the times of {} are {}, and those of {} {}",
                                          result.before.name, result.before.basis,
                                          result.after.name, result.after.basis));
  for (const auto& [run, own, other] :
       {std::tuple(&Difference::Layer::before, &result.before, &result.after),
        std::tuple(&Difference::Layer::after, &result.after, &result.before)}) {
    const auto lacking = std::ranges::count_if(
        result.layers, [run = run](const Difference::Layer& layer) { return !(layer.*run); });
    if (lacking > 0)
      result.warnings.push_back(
          fmt::format("{} has no time for {} of {}, so the totals are not of the same layers",
                      own->name, plural(lacking, "layer"), other->name));
  }
}

NamedRuns runs_of(const ExecutionPlan& plan, Difference::Side& side) {
  if (!plan.feasible)
    throw Error(side.name + " is not feasible, so it has no layers to compare",
                "plan again with looser limits");
  side = {side.name, plan.model.name, plan.time_basis, plan.time_ms, plan.energy_mj};
  for (const Fragment& fragment : plan.fragments) {
    side.transfer_ms += fragment.handover_ms + fragment.input_ms + fragment.output_ms;
    side.transfer_mj += fragment.handover_mj + fragment.input_mj + fragment.output_mj;
  }
  NamedRuns runs;
  for (const PlannedLayer& layer : plan.layers)
    runs.emplace_back(
        layer.name, Difference::Run{layer.device, layer.precision, layer.time_ms, layer.energy_mj});
  return runs;
}

NamedRuns runs_of(CostTable table, const std::string& device, Difference::Side& side) {
  try {
    side.device = table.device_index(device);
  } catch (const Error& error) {
    throw error.within(side.name);
  }
  const std::string& name = table.devices[side.device].name;
  std::set<std::string_view> bases;
  NamedRuns runs;
  for (const CostLayer& layer : table.layers) {
    auto& run = runs.emplace_back(layer.name, std::nullopt).second;
    const auto& cost = layer.costs[side.device];
    if (!cost) continue;
    run = {name, cost->precision, cost->time_ms, cost->energy_mj};
    side.time_ms += cost->time_ms;
    side.energy_mj += cost->energy_mj;
    bases.insert(name_of(cost->basis == Basis::Apportioned ? Basis::Measured : cost->basis));
  }
  if (bases.empty())
    throw Error(fmt::format("{} runs no layer in {}", name, side.name), "choose another --device");
  side.name += " on " + name;
  side.model = table.model.name;
  side.basis = join(bases);
  side.table = std::move(table);
  return runs;
}

std::vector<std::string> working_devices(const CostTable& table) {
  std::vector<std::string> names;
  for (std::size_t d = 0; d < table.devices.size(); ++d) {
    if (runs_any_layer(table, d)) names.push_back(table.devices[d].name);
  }
  return names;
}

}  // namespace

Difference difference(const ExecutionPlan& before, const ExecutionPlan& after,
                      const std::pair<std::string, std::string>& names) {
  Difference result{{names.first}, {names.second}};
  const NamedRuns first = runs_of(before, result.before);
  result.layers = matched(first, runs_of(after, result.after));
  add_doubts(result, before.model, after.model);
  return result;
}

Difference difference(CostTable before, CostTable after,
                      const std::pair<std::string, std::string>& names,
                      const std::vector<std::string>& devices) {
  if (devices.size() > 2)
    throw Error(fmt::format("--device names {} devices", devices.size()),
                "give one for both profiles, or one for each");
  Difference result{{names.first}, {names.second}};
  std::vector<std::string> chosen = devices;
  if (chosen.empty()) {
    const auto ours = working_devices(before);
    const auto theirs = working_devices(after);
    std::ranges::copy_if(ours, std::back_inserter(chosen), [&](const std::string& name) {
      return std::ranges::count(theirs, name) > 0;
    });
    if (chosen.size() > 1)
      result.warnings.push_back(
          fmt::format("{} is compared; --device chooses among {}", chosen[0], join(chosen)));
    chosen.resize(std::min<std::size_t>(chosen.size(), 1));
    if (ours.size() == 1 && theirs.size() == 1) chosen = {ours[0], theirs[0]};
    if (chosen.empty())
      throw Error(fmt::format("the profiles have no device in common: one has {}, and the other {}",
                              join(ours), join(theirs)),
                  "name one of each, as in --device A,B");
  }
  result.noise = std::max(before.noise, after.noise);
  const NamedRuns first = runs_of(std::move(before), chosen.front(), result.before);
  result.layers = matched(first, runs_of(std::move(after), chosen.back(), result.after));
  add_doubts(result, result.before.table->model, result.after.table->model);
  return result;
}

}  // namespace ridgeline
