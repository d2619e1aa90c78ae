#include "ridgeline/report/analysis.hpp"

#include <algorithm>
#include <map>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/report/figures.hpp"

namespace ridgeline {
namespace {

std::string describe_step(const Analysis& analysis) {
  const Step& step = analysis.step;
  std::vector<std::string> parts;
  if (analysis.model.source != "config") {
    const std::size_t shown = std::min<std::size_t>(analysis.inputs.size(), 4);
    const std::size_t more = analysis.inputs.size() - shown;
    return "Inputs: " + join(std::span(analysis.inputs).first(shown)) +
           (more > 0 ? fmt::format(" and {} more", more) : "");
  }
  if (analysis.model.has_text) {
    for (const Group& group : step.groups()) {
      parts.push_back(fmt::format("{} with {} cached and {}", plural(group.count, "sequence"),
                                  format_exact(group.cached), plural(group.input, "new token")));
    }
    if (parts.size() > 4) {
      parts = {fmt::format("{} with {} in all", plural(step[Symbol::Sequences], "sequence"),
                           plural(step[Symbol::Tokens], "new token"))};
    }
  }
  if (step[Symbol::Images]) parts.push_back(plural(step[Symbol::Images], "image"));
  return "Step: " + join(parts, "; ");
}

Section heading_section(const Analysis& analysis) {
  const ModelInfo& model = analysis.model;
  const Parameters& parameters = analysis.parameters;
  std::vector<std::string> traits{model.family + (model.assumed ? " (assumed)" : ""),
                                  std::string(name_of(model.dtype))};
  if (!model.quantization.empty()) traits.push_back(model.quantization);
  std::string counts = fmt::format("Parameters: {} in total, {} active",
                                   format_exact(parameters.total), format_exact(parameters.active));
  if (parameters.text != parameters.total)
    counts += fmt::format(", {} in the language model", format_exact(parameters.text));
  return {.title = fmt::format("{}: {}", model.name, join(traits)),
          .lines = {counts, describe_step(analysis)}};
}

Section rows_section(const Analysis& analysis) {
  Section table{.columns = {{"Layer"},
                            {"Blocks", true},
                            {"FLOPs", true},
                            {"Weights", true},
                            {"Input", true},
                            {"Output", true},
                            {"FLOP/B", true}},
                .ends_with_total = true};
  if (analysis.verdict)
    table.columns.insert(table.columns.end(), {{"Floor", true}, {"Bound"}, {"Share", true}});
  const bool by_time = analysis.verdict && analysis.order == RowOrder::Time;
  if (by_time) table.columns.push_back({"Expected in all", true});
  const auto add = [&](std::string name, std::string blocks, const Row& row) {
    const Cost& cost = row.cost;
    auto& cells = table.rows.emplace_back(
        std::vector{std::move(name), std::move(blocks), format_si(cost.flops.real()),
                    format_bytes(cost.weight_bytes), format_bytes(cost.input_bytes),
                    format_bytes(cost.output_bytes), format_number(row.intensity())});
    if (!analysis.verdict) return;
    cells.insert(cells.end(),
                 {format_time(row.timing.floor_ms), std::string(name_of(row.timing.bound)),
                  fmt::format("{:.1f}%", 100 * row.share)});
    const bool is_fused = row.timing.time_ms == 0 && row.timing.floor_ms > 0;
    if (by_time)
      cells.push_back(is_fused ? "fused"
                               : format_time(row.timing.time_ms * max(row.count, 1).real()));
  };
  // A detail is shown where it tells rows of one name apart.
  std::map<std::string_view, std::string_view> first_detail;
  std::map<std::string_view, bool> ambiguous;
  for (const Row& row : analysis.rows) {
    if (first_detail.emplace(row.name, row.detail).first->second != row.detail)
      ambiguous[row.name] = true;
  }
  for (const Row& row : analysis.rows) {
    const bool detailed = (ambiguous[row.name] || analysis.lists_sources) && !row.detail.empty();
    add(fmt::format("{}{}{}", row.name,
                    !detailed              ? ""
                    : row.detail[0] == '[' ? " " + row.detail
                                           : " (" + row.detail + ")",
                    row.bounded            ? " (at most)"
                    : row.op == Op::Opaque ? " (not costed)"
                                           : ""),
        row.out_of == 1 ? "1" : fmt::format("{} / {}", row.count, row.out_of), row);
  }
  add("Total (rows x blocks)", "",
      {.cost = analysis.totals,
       .timing = analysis.verdict ? analysis.verdict->timing : Timing{},
       .share = 1});
  return table;
}

Section storage_section(const Storage& storage) {
  Section table{.columns = {{"Storage"}, {"Size", true}}, .ends_with_total = true};
  for (const auto& [name, bytes] : storage_parts(storage))
    table.rows.push_back({name, format_bytes(bytes)});
  table.rows.push_back({"Total", format_bytes(storage.total_bytes())});
  return table;
}

std::string slowest_rows(const Analysis& analysis) {
  const auto ranked = times_by_name(analysis.rows);
  std::vector<std::string> parts;
  for (const auto& [name, floor_ms, time_ms] :
       std::span(ranked).first(std::min<std::size_t>(ranked.size(), 3)))
    parts.push_back(
        fmt::format("{} {:.0f}%", name, 100 * time_ms / analysis.verdict->timing.time_ms));
  return "Most of the expected time: " + join(parts);
}

std::string describe_fusion(const DeviceVerdict& verdict) {
  if (verdict.fusion == Fusion::Engine)
    return "as in a serving engine, pointwise ops move their bytes but have no launch";
  if (!verdict.fused_nodes) return "none, so each op is a kernel";
  return fmt::format("{} folded into a neighbour's kernel; the table's floors are without that",
                     plural(verdict.fused_nodes, "op"));
}

Section verdict_section(const Analysis& analysis) {
  const DeviceVerdict& verdict = *analysis.verdict;
  const Device& device = verdict.device;
  const Count needed = analysis.storage.total_bytes();
  const double floor_ms = verdict.fused_nodes ? verdict.fused_floor_ms : verdict.timing.floor_ms;
  Section section{
      .title = device.title,
      .lines = {
          fmt::format("Ridge point: {} FLOP/B ({} in {}, {})",
                      format_number(verdict.ridge_flops_per_byte),
                      format_si(device.peak_tflops.at(verdict.dtype) * 1e12, "FLOP/s"),
                      name_of(verdict.dtype), format_si(device.memory_gb_per_s * 1e9, "B/s")),
          fmt::format("Step time: at least {}, {}-bound; about {} ({})", format_time(floor_ms),
                      name_of(verdict.timing.bound), format_time(verdict.timing.time_ms),
                      verdict.calibrated ? "calibrated" : "estimated"),
          "Fusion assumed: " + describe_fusion(verdict),
          fmt::format("Memory: {}, {} of {}", verdict.fits ? "fits" : "does not fit",
                      format_bytes(needed), format_bytes(device.memory_bytes))}};
  if (verdict.timing.time_ms > 0) section.lines.push_back(slowest_rows(analysis));
  if (verdict.timing.launch_ms > verdict.timing.time_ms / 2) {
    section.lines.push_back(fmt::format(
        "The bottleneck is launching {}: about {}. Fuse them, use CUDA graphs, or raise the batch.",
        plural(verdict.kernels, "kernel"), format_time(verdict.timing.launch_ms)));
  }
  return section;
}

Section tensors_section(const Analysis& analysis) {
  Section table{.columns = {{"Tensor"}, {"Shape"}}};
  for (const auto& [name, shape] : *analysis.tensors) table.rows.push_back({name, describe(shape)});
  return table;
}

Section exact_rows(const Analysis& analysis) {
  Section table{.columns = {{"name"},
                            {"op"},
                            {"detail"},
                            {"count", true},
                            {"flops", true},
                            {"weight_bytes", true},
                            {"input_bytes", true},
                            {"output_bytes", true},
                            {"intensity", true}}};
  if (analysis.verdict)
    table.columns.insert(table.columns.end(),
                         {{"floor_ms", true}, {"time_ms", true}, {"bound"}, {"share", true}});
  const auto text = [](auto value) { return fmt::format("{}", value); };
  const auto add = [&](const Row& row, std::string_view op, std::string count) {
    const Cost& cost = row.cost;
    auto& cells = table.rows.emplace_back(
        std::vector{row.name, std::string(op), row.detail, std::move(count), text(cost.flops),
                    text(cost.weight_bytes), text(cost.input_bytes), text(cost.output_bytes),
                    text(row.intensity())});
    if (!analysis.verdict) return;
    cells.insert(cells.end(), {text(row.timing.floor_ms), text(row.timing.time_ms),
                               text(name_of(row.timing.bound)), text(row.share)});
  };
  for (const Row& row : analysis.rows) add(row, name_of(row.op), text(row.count));
  add({.name = "Total",
       .cost = analysis.totals,
       .timing = analysis.verdict ? analysis.verdict->timing : Timing{},
       .share = 1},
      "", "");
  return table;
}

std::string render_weights(const Analysis& analysis, OutputFormat format, bool colour) {
  const ModelInfo& model = analysis.model;
  const Count parameters = analysis.parameters.total;
  const Count bytes = analysis.storage.weight_bytes();
  if (format == OutputFormat::Csv) {
    return to_csv({.columns = {{"parameters", true}, {"weight_bytes", true}},
                   .rows = {{fmt::format("{}", parameters), fmt::format("{}", bytes)}}});
  }
  Document document{
      {.title = fmt::format("{}: {}{}{}", model.name, model.family,
                            model.quantization.empty() ? "" : ", ", model.quantization),
       .lines = {"Parameters: " + format_exact(parameters),
                 fmt::format("Weights: {} ({} bytes)", format_bytes(bytes), format_exact(bytes))}}};
  if (format != OutputFormat::Table)
    document.push_back({.title = "Warnings", .lines = model.warnings});
  return render(document, format, colour);
}

}  // namespace

std::string render(const Analysis& analysis, OutputFormat format, bool colour) {
  if (format == OutputFormat::Json) return to_json(analysis);
  if (analysis.weights_only) return render_weights(analysis, format, colour);
  if (format == OutputFormat::Csv) return to_csv(exact_rows(analysis));
  Document document{heading_section(analysis), rows_section(analysis),
                    storage_section(analysis.storage)};
  const bool is_page = format == OutputFormat::Html;
  if (is_page) add_figures(document, figures_of(analysis));
  // The answer goes where the eye lands: at the top of a page, and at the end in a terminal.
  if (analysis.verdict)
    document.insert(is_page ? document.begin() + 1 : document.end(), verdict_section(analysis));
  if (analysis.tensors) document.push_back(tensors_section(analysis));
  // A page is read apart from the terminal that showed the warnings.
  if (format != OutputFormat::Table && !analysis.model.warnings.empty()) {
    document.push_back({.title = "Warnings", .lines = analysis.model.warnings});
  }
  return render(document, format, colour);
}

}  // namespace ridgeline
