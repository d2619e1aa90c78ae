#include "ridgeline/report/measured_roofline.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/hardware/platform.hpp"
#include "ridgeline/report/figures.hpp"
#include "ridgeline/timing/roofline.hpp"

namespace ridgeline {
namespace {

constexpr std::size_t most_measured_points = 400;
constexpr std::size_t labelled_points = 3;

// Gives the types of the layers that it adds.
std::set<DType> add_layers(Scatter& chart, const ProfiledDevice& profiled) {
  const auto cost_of = [&](const CostLayer* layer) { return *layer->costs[profiled.device]; };
  std::vector<const CostLayer*> layers;
  double total_ms = 0;
  for (const CostLayer& layer : profiled.table->layers) {
    const auto& cost = layer.costs[profiled.device];
    if (cost) total_ms += cost->time_ms;
    if (cost && cost->time_ms > 0 && layer.flops && layer.moved_bytes) layers.push_back(&layer);
  }
  std::ranges::stable_sort(layers, std::greater(),
                           [&](const CostLayer* layer) { return cost_of(layer).time_ms; });
  layers.resize(std::min(layers.size(), most_measured_points));
  std::set<DType> types;
  for (const CostLayer* const& layer : layers) {
    const LayerCost cost = cost_of(layer);
    const double flops = layer->flops.real();
    const bool is_slowest = &layer < layers.data() + std::min(labelled_points, layers.size());
    chart.points.push_back(
        {flops / layer->moved_bytes_in(cost.precision), flops / cost.time_ms / 1e9, profiled.series,
         fmt::format("{}: {} in {} ({})", layer->name, format_si(flops, "FLOP"),
                     format_time(cost.time_ms), name_of(cost.basis)),
         is_slowest ? layer->name : "", 3 + 14 * std::sqrt(cost.time_ms / total_ms),
         cost.basis == Basis::Estimated});
    if (cost.precision) types.insert(*cost.precision);
  }
  return types;
}

// Those that were measured, or else the platform's, unless it is the host's guesses.
std::optional<Device> roofs_of(const ProfiledDevice& profiled, DType type) {
  const CostTable& table = *profiled.table;
  if (const CostDevice& own = table.devices[profiled.device]; own.roof_tflops > 0)
    return Device{.peak_tflops = {{type, own.roof_tflops}}, .memory_gb_per_s = own.roof_gb_per_s};
  if (table.platform.empty()) return std::nullopt;
  const Platform platform = read_platform(Json::parse(table.platform, "the cost table's platform"));
  if (platform.name == "host") return std::nullopt;
  const auto processor = std::ranges::find(
      platform.processors, table.devices[table.unit(profiled.device)].name, &Processor::name);
  return processor == platform.processors.end() ? std::nullopt : std::optional(processor->device);
}

}  // namespace

Section measured_roofline(const std::vector<ProfiledDevice>& devices) {
  Scatter chart{"FLOPs per byte", "Reached TFLOP/s", true};
  Section figure{.title = "The layers on the roofline"};
  std::vector<std::set<DType>> types;
  for (const ProfiledDevice& profiled : devices) {
    const std::size_t before = chart.points.size();
    types.push_back(add_layers(chart, profiled));
    if (chart.points.size() == before)
      figure.lines.push_back(fmt::format(
          "There are no points for '{}', since its table has no FLOPs; 'ridgeline profile' records "
          "them.",
          profiled.series));
  }
  if (chart.points.empty()) return figure;
  for (std::size_t i = 0; i < devices.size(); ++i) {
    const std::string& name = devices[i].table->devices[devices[i].device].name;
    for (const DType type : types[i]) {
      const std::optional<Device> device = roofs_of(devices[i], type);
      if (!device) {
        figure.lines.push_back(fmt::format("No roof is known for {} in {}.", name, name_of(type)));
        continue;
      }
      const DType peak = peak_dtype(*device, type);
      add_roof(chart, *device, peak, fmt::format("roof of {} in {}", name, name_of(peak)));
    }
  }
  remove_repeats(figure.lines);
  figure.lines.push_back(fmt::format(
      "A layer far under the roof has the most to gain. A point grows with its share of the "
      "time{}. The slope is the bandwidth of main memory, which a layer that stays in a cache can "
      "pass.",
      std::ranges::any_of(chart.points, &Scatter::Point::hollow)
          ? ", and a hollow one is estimated and not measured"
          : ""));
  double highest_roof = 0;
  for (const Scatter::Line& roof : chart.lines)
    highest_roof = std::max(highest_roof, roof.points.back().second);
  if (highest_roof > 0 &&
      std::ranges::max(chart.points, {}, &Scatter::Point::y).y > 1.1 * highest_roof)
    figure.lines.emplace_back(
        "Points above the flat roof mean that the peak is too low. For this machine, "
        "run 'ridgeline calibrate' and then profile again.");
  figure.svg = to_svg(chart);
  return figure;
}

}  // namespace ridgeline
