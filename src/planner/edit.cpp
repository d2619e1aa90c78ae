#include "ridgeline/planner/edit.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/planner/estimate.hpp"
#include "ridgeline/planner/order.hpp"
#include "ridgeline/planner/travel.hpp"

namespace ridgeline {
namespace {

void forbid(CostLayer& layer, std::size_t device, const std::string& reason) {
  if (!layer.costs[device]) return;
  layer.costs[device].reset();
  layer.refusals.resize(layer.costs.size());
  layer.refusals[device] = reason;
}

void add_cost(LayerCost& sum, const LayerCost& part) {
  sum.time_ms += part.time_ms;
  sum.energy_mj += part.energy_mj;
  sum.memory_bytes += part.memory_bytes;
  if (part.error) sum.error = std::hypot(sum.error.value_or(0), *part.error);
}

void append_layer(CostLayer& layer, const CostLayer& next) {
  layer.output_bytes = next.output_bytes;
  layer.moved_bytes += next.moved_bytes;
  layer.flops += next.flops;
  layer.uncosted_nodes += next.uncosted_nodes;
  layer.nodes.insert(layer.nodes.end(), next.nodes.begin(), next.nodes.end());
  layer.reads.insert(layer.reads.end(), next.reads.begin(), next.reads.end());
  layer.writes.insert(layer.writes.end(), next.writes.begin(), next.writes.end());
  for (std::size_t d = 0; d < layer.costs.size(); ++d) {
    if (!next.costs[d]) forbid(layer, d, next.refusals[d]);
    if (layer.costs[d]) add_cost(*layer.costs[d], *next.costs[d]);
  }
}

void check_same_model(const ModelRecord& ours, const ModelRecord& theirs) {
  if (theirs.hash.empty()) return;
  if (theirs.hash != ours.hash) {
    throw Error(fmt::format("the costs are for another model ({}, hash {}) than {} (hash {})",
                            theirs.name, theirs.hash, ours.name, ours.hash),
                "profile this model, or leave --costs out");
  }
  if (theirs.shapes != ours.shapes) {
    throw Error("the costs are for other input shapes",
                "give the shapes that were profiled, or leave MODEL and --platform out");
  }
}

// For each given layer, a layer of the table that holds part of it. Its parts are joined.
std::vector<std::size_t> locate_given(const CostTable& table, const CostTable& given, Gaps& gaps) {
  std::unordered_map<std::string_view, std::size_t> places;
  for (std::size_t i = 0; i < table.layers.size(); ++i) {
    for (const std::string& node : table.layers[i].nodes) places.emplace(node, i);
    places.emplace(table.layers[i].name, i);
  }
  std::vector<std::size_t> found;
  for (const CostLayer& layer : given.layers) {
    found.push_back(SIZE_MAX);
    for (const std::string& node : layer.nodes.empty() ? std::vector{layer.name} : layer.nodes) {
      const auto place = places.find(node);
      if (place == places.end()) {
        throw Error(
            fmt::format("the costs name '{}', which is not a node of {}", node, table.model.name),
            "give each layer the names of its nodes, or leave MODEL and --platform out");
      }
      if (found.back() == SIZE_MAX) found.back() = place->second;
      gaps.join(found.back(), place->second);
    }
  }
  return found;
}

// A measurement shows that the device can run the layer, whatever the platform's rules say. An
// estimate that was made under other rules shows nothing.
void replace_cost(CostLayer& layer, std::size_t device, const std::vector<const CostLayer*>& parts,
                  std::size_t given_device) {
  const LayerCost estimate = layer.costs[device].value_or(LayerCost{});
  LayerCost sum;
  for (const CostLayer* part : parts) {
    const auto& cost = part->costs[given_device];
    if (!cost) return forbid(layer, device, "the cost table has no figure for it");
    if (!layer.costs[device] && cost->basis == Basis::Estimated) return;
    add_cost(sum, *cost);
    sum.precision = cost->precision ? cost->precision : estimate.precision;
    sum.basis = cost->basis;
  }
  if (!sum.memory_bytes) sum.memory_bytes = estimate.memory_bytes;
  layer.costs[device] = sum;
  layer.refusals[device].clear();
}

void adopt_stated(CostDevice& device, const CostDevice& stated) {
  if (stated.max_fragments) device.max_fragments = stated.max_fragments;
  if (stated.memory_bytes) device.memory_bytes = stated.memory_bytes;
  if (stated.max_weight_bytes) device.max_weight_bytes = stated.max_weight_bytes;
  if (stated.max_internal_bytes) device.max_internal_bytes = stated.max_internal_bytes;
  if (stated.memory_pool != stated.name) device.memory_pool = stated.memory_pool;
  if (stated.node != "local") device.node = stated.node;
}

// Where the given table states no links but does price the way from the host, the platform's are
// dropped, and `place_ends` takes them from that price. `devices` has its devices' places.
void adopt_host_links(CostTable& table, const CostTable& given,
                      const std::vector<std::size_t>& devices) {
  const auto host = host_device(table);
  const bool prices_host = host && std::ranges::count(devices, *host) > 0;
  for (std::size_t d = 0; d < devices.size(); ++d) {
    CostDevice& device = table.devices[devices[d]];
    if (given.devices[d].host ||
        (prices_host && (device.node != "local" || table.devices[*host].kind == "cpu")))
      device.host = given.devices[d].host;
  }
}

// The platform has no estimate for a variant that `profile` added, so it starts with no costs.
void add_given_variants(CostTable& table, const CostTable& given) {
  const CostTable before{.devices = table.devices, .transitions = table.transitions};
  for (const CostDevice& device : given.devices) {
    if (!device.variant_of) continue;
    const std::size_t base = before.device_index(given.devices[*device.variant_of].name);
    if (device.needs_budget) {
      table.devices.push_back(before.devices[base]);
      table.devices.back().name = device.name;
      table.devices.back().needs_budget = true;
    }
    table.devices[table.device_index(device.name)].variant_of = static_cast<std::uint32_t>(base);
  }
  const std::size_t count = table.devices.size();
  const auto listed = [&](std::size_t d) { return d < before.devices.size() ? d : table.unit(d); };
  table.transitions.clear();
  for (std::size_t pair = 0; pair < count * count; ++pair)
    table.transitions.push_back(before.transition(listed(pair / count), listed(pair % count)));
  for (CostLayer& layer : table.layers) {
    layer.costs.resize(count);
    layer.refusals.resize(count);
  }
}

// A device's name stands for the variants that `profile` added to it as well.
bool is_named(const CostTable& table, std::size_t device, std::size_t named) {
  return device == named || (table.devices[device].needs_budget && table.unit(device) == named);
}

std::vector<std::size_t> select_layers(const CostTable& table, const std::string& wanted) {
  std::vector<std::size_t> found;
  const auto select = [&](const auto& matches) {
    for (std::size_t i = 0; i < table.layers.size(); ++i) {
      if (matches(table.layers[i].name) || std::ranges::any_of(table.layers[i].nodes, matches))
        found.push_back(i);
    }
    return !found.empty();
  };
  if (select([&](const std::string& name) {
        return name == wanted || name.starts_with(wanted + "@");
      }))
    return found;
  const auto ends = split(wanted, '-');
  if (wanted.find_first_not_of("0123456789-") == std::string::npos && ends.size() <= 2 &&
      !ends[0].empty()) {
    const Count last =
        ends.back().empty() ? table.layers.size() - 1 : parse_count(ends.back(), "a layer");
    for (Count i = parse_count(ends[0], "a layer"); i <= last && last < table.layers.size(); i += 1)
      found.push_back(static_cast<std::size_t>(i.value()));
    if (!found.empty()) return found;
  }
  if (select(
          [&](const std::string& name) { return fnmatch(wanted.c_str(), name.c_str(), 0) == 0; }))
    return found;
  if (select([&](const std::string& name) {  // A module, with all that is in it.
        return name.starts_with(wanted + "/") || name.starts_with(wanted + ".");
      }))
    return found;
  std::vector<std::string> names;
  for (const CostLayer& layer : table.layers) names.push_back(layer.name);
  throw Error(
      fmt::format("no layer matches '{}'", wanted),
      fmt::format("{}give a name, a glob, or numbers from 0 to {}; --format csv lists the layers",
                  did_you_mean(wanted, names), names.size() - 1));
}

std::pair<std::vector<std::size_t>, std::size_t> parse_rule(const CostTable& table,
                                                            const std::string& rule) {
  const auto at = rule.find_last_of(":=");
  const bool whole =
      at == std::string::npos || std::ranges::count(table.devices, rule, &CostDevice::name) > 0;
  return {select_layers(table, whole ? "*" : rule.substr(0, at)),
          table.device_index(whole ? rule : rule.substr(at + 1))};
}

}  // namespace

CostTable with_given_costs(CostTable table, const CostTable& given) {
  check_same_model(table.model, given.model);
  add_given_variants(table, given);
  std::vector<std::size_t> devices;
  for (const CostDevice& device : given.devices) devices.push_back(table.device_index(device.name));
  Gaps gaps(table.layers.size());
  const auto places = locate_given(table, given, gaps);
  const auto runs = gaps.runs();
  std::vector<CostLayer> layers;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    if (runs[i] == layers.size()) {
      layers.push_back(std::move(table.layers[i]));
    } else {
      append_layer(layers.back(), table.layers[i]);
    }
  }
  table.layers = std::move(layers);
  std::vector<std::vector<const CostLayer*>> parts(table.layers.size());
  for (std::size_t i = 0; i < places.size(); ++i)
    parts[runs[places[i]]].push_back(&given.layers[i]);
  for (std::size_t from = 0; from < devices.size(); ++from) {
    adopt_stated(table.devices[devices[from]], given.devices[from]);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      if (!parts[i].empty()) replace_cost(table.layers[i], devices[from], parts[i], from);
    }
    for (std::size_t to = 0; to < devices.size(); ++to)
      table.transitions[devices[from] * table.devices.size() + devices[to]] =
          given.transition(from, to);
  }
  table.transition_basis = given.transition_basis;
  table.energy_basis = given.energy_basis;
  table.noise = given.noise;
  table.error_margin = given.error_margin;
  table.metric = given.metric;
  if (given.contention) table.contention = given.contention;
  adopt_host_links(table, given, devices);
  count_traffic(table);
  const auto left = std::ranges::count_if(parts, [](const auto& list) { return list.empty(); });
  if (left > 0 || devices.size() < table.devices.size()) {
    table.warnings.push_back(fmt::format(
        "the cost table leaves out {} and {}, whose costs are estimated", plural(left, "layer"),
        plural(table.devices.size() - devices.size(), "device")));
  } else if (!table.platform.empty()) {
    std::erase(table.warnings, Json::parse(table.platform, "platform")["caveat"].text_or(""));
  }
  for (const std::string& warning : given.warnings) {
    if (std::ranges::count(table.warnings, warning) == 0) table.warnings.push_back(warning);
  }
  return table;
}

void pin(CostTable& table, const std::string& rule) {
  const auto [layers, device] = parse_rule(table, rule);
  for (const std::size_t i : layers) {
    for (std::size_t other = 0; other < table.devices.size(); ++other) {
      if (!is_named(table, other, device))
        forbid(table.layers[i], other, "it is pinned to " + table.devices[device].name);
    }
  }
}

void exclude(CostTable& table, const std::string& rule) {
  const auto [layers, device] = parse_rule(table, rule);
  for (const std::size_t i : layers) {
    for (std::size_t other = 0; other < table.devices.size(); ++other) {
      if (is_named(table, other, device)) forbid(table.layers[i], other, "it is excluded");
    }
  }
}

void require_precision(CostTable& table, DType minimum) {
  for (CostLayer& layer : table.layers) {
    for (std::size_t d = 0; d < layer.costs.size(); ++d) {
      if (!layer.costs[d]) continue;
      if (!layer.costs[d]->precision) {
        throw Error(fmt::format("the cost table does not say in what precision {} runs '{}'",
                                table.devices[d].name, layer.name),
                    "add runs_in to its layers, or use --exclude in place of --min-precision");
      }
      if (is_too_low(*layer.costs[d]->precision, layer.precision.value_or(DType::Fp32), minimum))
        forbid(layer, d, fmt::format("{} {}", below_minimum, name_of(minimum)));
    }
  }
}

}  // namespace ridgeline
