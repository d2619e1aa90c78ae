#include "ridgeline/report/difference.hpp"

#include <algorithm>
#include <cmath>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/json_fields.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/report/chart.hpp"
#include "ridgeline/report/measured_roofline.hpp"

namespace ridgeline {
namespace {

constexpr std::size_t most_changes = 12;

using ComparedLayer = Difference::Layer;
using ComparedRun = std::optional<Difference::Run>;

std::string signed_time(double ms) {
  return ms == 0 ? "0" : (ms > 0 ? "+" : "-") + format_time(std::abs(ms));
}

std::string place_text(const ComparedRun& run) {
  if (!run) return "-";
  return run->precision ? fmt::format("{} {}", run->device, name_of(*run->precision)) : run->device;
}

bool has_moved(const ComparedLayer& layer) {
  return layer.before && layer.after && place_text(layer.before) != place_text(layer.after);
}

bool has_changed(const ComparedLayer& layer) {
  return !layer.before || !layer.after || has_moved(layer) || layer.change_ms() != 0;
}

std::vector<const ComparedLayer*> by_change(const Difference& difference) {
  std::vector<const ComparedLayer*> layers;
  for (const ComparedLayer& layer : difference.layers) {
    if (has_changed(layer)) layers.push_back(&layer);
  }
  std::ranges::stable_sort(layers, std::greater(),
                           [](const ComparedLayer* layer) { return std::abs(layer->change_ms()); });
  return layers;
}

Section totals_section(const Difference& difference) {
  const auto& [before, after] = std::tie(difference.before, difference.after);
  Section table{.title = fmt::format("From {} to {}: {} time, {} energy", before.name, after.name,
                                     format_change(after.time_ms, before.time_ms),
                                     format_change(after.energy_mj, before.energy_mj)),
                .columns = {{"Side"}, {"Of"}, {"Time", true}, {"Times are"}, {"Energy", true}}};
  if (!before.table) table.columns.push_back({"Hand-overs and copies", true});
  for (const Difference::Side* side : {&before, &after}) {
    table.rows.push_back({side == &before ? "Before" : "After", side->name,
                          format_time(side->time_ms), side->basis, format_energy(side->energy_mj)});
    if (!before.table) table.rows.back().push_back(format_time(side->transfer_ms));
  }
  if (!before.table)
    table.lines.push_back(fmt::format("Another device or type: {} of {}",
                                      std::ranges::count_if(difference.layers, has_moved),
                                      plural(difference.layers.size(), "layer")));
  if (difference.noise > 0)
    table.lines.push_back(
        fmt::format("The times vary by {:.1f}% from run to run, so a smaller change is none.",
                    100 * difference.noise));
  return table;
}

Section layers_section(std::string title, const std::vector<const ComparedLayer*>& layers) {
  Section table{.title = std::move(title),
                .columns = {{"Layer"},
                            {"Before on"},
                            {"After on"},
                            {"Before", true},
                            {"After", true},
                            {"Change", true},
                            {"By", true},
                            {"Energy by", true}}};
  const auto time_text = [](const ComparedRun& run) {
    return run ? format_time(run->time_ms) : "-";
  };
  for (const ComparedLayer* layer : layers) {
    const auto& [name, before, after] = *layer;
    const bool in_both = before && after;
    table.rows.push_back({name, place_text(before), place_text(after), time_text(before),
                          time_text(after), signed_time(layer->change_ms()),
                          in_both ? format_change(after->time_ms, before->time_ms) : "-",
                          in_both ? format_change(after->energy_mj, before->energy_mj) : "-"});
  }
  return table;
}

Section changes_figure(const std::vector<const ComparedLayer*>& changed) {
  std::vector<Bar> bars;
  const auto add = [&](const std::string& name, const char* series, const ComparedRun& run) {
    const std::string time = run ? format_time(run->time_ms) : "-";
    bars.push_back(
        {name, {{0, run ? run->time_ms : 0, series, place_text(run) + ": " + time}}, time});
  };
  for (const ComparedLayer* layer :
       std::span(changed).first(std::min(changed.size(), most_changes))) {
    add(layer->name, "before", layer->before);
    add("", "after", layer->after);
  }
  return {.title = "The largest changes", .svg = to_svg(bars)};
}

Section exact_layers(const Difference& difference) {
  Section table{.columns = {{"name"}}};
  for (const std::string side : {"before_", "after_"})
    table.columns.insert(table.columns.end(), {{side + "device"},
                                               {side + "precision"},
                                               {side + "time_ms", true},
                                               {side + "energy_mj", true}});
  table.columns.push_back({"change_ms", true});
  for (const ComparedLayer& layer : difference.layers) {
    std::vector<std::string>& row = table.rows.emplace_back(1, layer.name);
    for (const ComparedRun& run : {layer.before, layer.after}) {
      if (run)
        row.insert(row.end(),
                   {run->device, std::string(run->precision ? name_of(*run->precision) : ""),
                    fmt::format("{}", run->time_ms), fmt::format("{}", run->energy_mj)});
      if (!run) row.resize(row.size() + 4);
    }
    row.push_back(fmt::format("{}", layer.change_ms()));
  }
  return table;
}

void compared_run_fields(JsonFields& f, const Difference::Run& run) {
  f.named("ComparedRun", "How one side runs a layer.");
  f("device", run.device, "The device's name in the plan or the profile.");
  f("precision", run.precision, "The type that it runs in, if that is known.");
  f("time_ms", run.time_ms);
  f("energy_mj", run.energy_mj);
}

void compared_layer_fields(JsonFields& f, const ComparedLayer& layer) {
  f.named("ComparedLayer", "The layers of one name on the two sides.");
  f("name", layer.name);
  f.object("before", layer.before, compared_run_fields, "None if that side has no time for it.");
  f.object("after", layer.after, compared_run_fields, "Likewise.");
  f("change_ms", layer.change_ms(), "After less before; a side with no time counts as 0.");
}

void side_fields(JsonFields& f, const Difference::Side& side) {
  f.named("ComparedSide", "One plan, or one device of one profile.");
  f("name", side.name);
  f.or_null("model", side.model);
  f("time_basis", side.basis, "Where its times come from, such as measured or estimated.");
  f("time_ms", side.time_ms, "Of its layers, with `transfer_ms`.");
  f("energy_mj", side.energy_mj, "Of its layers, with `transfer_mj`.");
  f("transfer_ms", side.transfer_ms, "A plan's hand-overs and copies.");
  f("transfer_mj", side.transfer_mj, "The energy of those.");
}

}  // namespace

void fields(JsonFields& f, const Difference& difference) {
  f.named("Difference", "Two plans, or two profiles, layer by layer.");
  f("schema", "ridgeline.difference/1");
  f.object("before", difference.before, side_fields);
  f.object("after", difference.after, side_fields);
  f("noise", difference.noise, "By how much the profiles' times vary, as a share of them.");
  f.list("layers", difference.layers, compared_layer_fields, "In execution order.");
  f("warnings", difference.warnings);
}

std::string render(const Difference& difference, OutputFormat format, bool colour) {
  if (format == OutputFormat::Json) return json_text(json_of_fields(difference));
  if (format == OutputFormat::Csv) return to_csv(exact_layers(difference));
  const std::vector<const ComparedLayer*> changed = by_change(difference);
  Document document{totals_section(difference)};
  if (changed.empty()) document[0].lines.emplace_back("No layer's time or place differs.");
  if (format == OutputFormat::Table) {
    document.push_back(first_rows(layers_section("The largest changes", changed), most_changes));
    return render(without_empty_sections(std::move(document)), format, colour);
  }
  if (format == OutputFormat::Html) {
    document.push_back(changes_figure(changed));
    if (const auto& [before, after] = std::tie(difference.before, difference.after); before.table)
      document.push_back(measured_roofline(
          {{&*before.table, before.device, "before"}, {&*after.table, after.device, "after"}}));
  }
  std::vector<const ComparedLayer*> all;
  for (const ComparedLayer& layer : difference.layers) all.push_back(&layer);
  document.insert(document.end(), {layers_section("Every layer, in execution order", all),
                                   {.title = "Warnings", .lines = difference.warnings}});
  return render(without_empty_sections(std::move(document)), format, colour);
}

}  // namespace ridgeline
