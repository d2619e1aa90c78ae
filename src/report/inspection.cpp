#include "ridgeline/report/inspection.hpp"

#include <algorithm>
#include <map>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/report/chart.hpp"
#include "ridgeline/report/graph_view.hpp"

namespace ridgeline {
namespace {

// With headings and the verdict, these keep the terminal view within 40 lines.
constexpr std::size_t outline_lines = 8;
constexpr std::size_t pattern_lines = 6;
constexpr std::size_t hint_lines = 4;
constexpr std::size_t slowest_boxes = 20;

Section verdict_of(const Inspection& inspection) {
  const WorkloadProfile& profile = inspection.profile;
  const Structure& structure = profile.structure;
  const Categorization& verdict = profile.categorization;
  Section section{
      .title = fmt::format("{}: {}{}", inspection.graph.info.name, name_of(verdict.category),
                           profile.phase ? fmt::format(", {}", name_of(*profile.phase)) : ""),
      .lines = {
          fmt::format("Structure: {}, depth {}, width {}, {} parameters", structure.architecture,
                      structure.depth, structure.width, format_exact(structure.parameters)),
          fmt::format(
              "This step: {}, {} of traffic{}", format_si(profile.total.flops.real(), "FLOP"),
              format_bytes(profile.total.bytes()),
              inspection.device ? fmt::format(", and {} on {}", format_time(inspection.time_ms),
                                              inspection.device->title)
                                : ""),
          fmt::format("Evidence ({:.3f}): {}", verdict.confidence, join(verdict.evidence, "; "))}};
  if (!inspection.graph.info.route.empty())
    section.lines.push_back("Captured by the route: " + inspection.graph.info.route);
  return section;
}

// Too long an outline has its lightest neighbours of one tower merged.
std::vector<OutlineEntry> condensed(std::vector<OutlineEntry> outline, std::size_t lines) {
  const auto merge = [&](std::size_t into, std::size_t from) {
    OutlineEntry& first = outline[into];
    const OutlineEntry& second = outline[from];
    const auto text = [](const OutlineEntry& entry) {
      return entry.count == 1 ? entry.parts : fmt::format("{} x ({})", entry.count, entry.parts);
    };
    if (first.parts.size() < 200) first.parts = text(first) + ", " + text(second);
    first.count = 1;
    first.flops += second.flops;
    if (first.tower != second.tower) first.tower = "several";
  };
  for (std::size_t i = 8 * lines; i < outline.size(); ++i) merge(8 * lines - 1, i);
  outline.resize(std::min(outline.size(), 8 * lines));
  while (outline.size() > lines) {
    const auto weight = [&](std::size_t i) {
      return std::pair(outline[i].tower != outline[i + 1].tower,
                       outline[i].flops + outline[i + 1].flops);
    };
    std::size_t lightest = 0;
    for (std::size_t i = 1; i + 1 < outline.size(); ++i)
      lightest = weight(i) < weight(lightest) ? i : lightest;
    merge(lightest, lightest + 1);
    outline.erase(outline.begin() + static_cast<std::ptrdiff_t>(lightest) + 1);
  }
  return outline;
}

Section outline_section(const WorkloadProfile& profile, bool brief) {
  Section table{.columns = {{"Path"}, {"Times", true}, {"Blocks"}, {"FLOPs", true}}};
  for (const OutlineEntry& entry :
       brief ? condensed(profile.structure.outline, outline_lines) : profile.structure.outline) {
    table.rows.push_back({entry.tower, format_exact(entry.count), entry.parts,
                          format_share(entry.flops, profile.total.flops)});
    table.row_nodes.push_back(entry.nodes);
  }
  return table;
}

// The brief form has one line for each of the patterns that move and compute the most.
Section patterns_section(const WorkloadProfile& profile, bool brief) {
  std::vector<Finding> shown;
  for (const Finding& finding : profile.patterns) {
    const auto same = brief ? std::ranges::find(shown, finding.name, &Finding::name) : shown.end();
    if (same == shown.end()) {
      shown.push_back(finding);
    } else {
      same->matches.insert(same->matches.end(), finding.matches.begin(), finding.matches.end());
      same->cost.add(finding.cost);
      if (same->evidence.empty() || finding.evidence.empty()) continue;
      std::string& clue = same->evidence[0];
      if (contains(clue, finding.evidence[0]) || clue.ends_with("; others")) continue;
      clue +=
          clue.size() + finding.evidence[0].size() < 70 ? "; " + finding.evidence[0] : "; others";
    }
  }
  Section table{.columns = {{"Pattern"}, {"Count", true}, {"Confidence", true}, {"Evidence"}}};
  std::vector<std::string> others;
  const auto weight = [&](const Finding& finding) {
    const bool defining = finding.name == "attention" || finding.name == "fusion";
    return (defining ? 2 : 0) + finding.cost.flops.real() / max(profile.total.flops, 1).real() +
           finding.cost.bytes().real() / max(profile.total.bytes(), 1).real();
  };
  for (const Finding& finding : shown) {
    const auto heavier = std::ranges::count_if(
        shown, [&](const Finding& other) { return weight(other) > weight(finding); });
    if (brief && (static_cast<std::size_t>(heavier) >= pattern_lines ||
                  table.rows.size() == pattern_lines)) {
      others.push_back(finding.name);
      continue;
    }
    table.rows.push_back(
        {finding.name, format_exact(finding.matches.size()),
         fmt::format("{:.2f}", finding.confidence),
         brief && !finding.evidence.empty() ? finding.evidence[0] : join(finding.evidence, "; ")});
    std::vector<NodeId>& nodes = table.row_nodes.emplace_back();
    for (const auto& match : finding.matches) nodes.insert(nodes.end(), match.begin(), match.end());
  }
  if (!others.empty()) table.rows.push_back({"also", "", "", join(others)});
  return table;
}

std::string share_of_step(double time_ms, const Inspection& inspection) {
  return fmt::format("{:.1f}%", 100 * time_ms / inspection.time_ms);
}

Section hint_lines_section(const Inspection& inspection) {
  Section section{.title = "Hints"};
  for (const Hint& hint : inspection.profile.hints) {
    if (section.lines.size() == hint_lines) break;
    const std::string saved = hint.saved_ms
                                  ? fmt::format("saves {} ({}): ", format_time(*hint.saved_ms),
                                                share_of_step(*hint.saved_ms, inspection))
                                  : "";
    section.lines.push_back("- " + saved + hint.sentence());
  }
  return section;
}

Section hints_section(const Inspection& inspection) {
  Section table{.title = "Hints", .columns = {{"Hint"}}};
  if (inspection.device)
    table.columns.insert(table.columns.begin(),
                         {{"Saves", true, Column::Order::Falling}, {"Of the step", true}});
  for (const Hint& hint : inspection.profile.hints) {
    std::vector<std::string>& row = table.rows.emplace_back();
    if (inspection.device)
      row = {hint.saved_ms ? format_time(*hint.saved_ms) : "-",
             hint.saved_ms ? share_of_step(*hint.saved_ms, inspection) : "-"};
    row.push_back(hint.sentence());
    std::vector<NodeId>& nodes = table.row_nodes.emplace_back();
    for (const Relief& relief : hint.reliefs) nodes.push_back(relief.node);
  }
  return table;
}

Section ops_section(const Inspection& inspection) {
  Section table{
      .title = "Ops",
      .columns = {
          {"Op"}, {"Count", true}, {"FLOPs", true, Column::Order::Falling}, {"Bytes", true}}};
  if (inspection.device) table.columns.push_back({"Time", true});
  std::map<Op, std::vector<NodeId>> nodes;
  for (NodeId id = 0; id < inspection.graph.nodes.size(); ++id)
    nodes[inspection.graph.nodes[id].op].push_back(id);
  std::vector<Bar> bars;
  for (const OpSummary& op : inspection.profile.ops) {
    const std::string name(name_of(op.op));
    std::vector<std::string>& row = table.rows.emplace_back(
        std::vector{name, format_exact(op.count), format_si(op.cost.flops.real()),
                    format_bytes(op.cost.bytes())});
    double time_ms = 0;
    for (const NodeId id : nodes[op.op]) time_ms += inspection.runs[id].time_ms;
    if (inspection.device) row.push_back(format_time(time_ms));
    table.row_nodes.push_back(nodes[op.op]);
    const double length = inspection.device ? time_ms : op.cost.flops.real();
    const std::string note = inspection.device ? row.back() : format_si(length, "FLOP");
    if (length > 0) bars.push_back({name, {{0, length, "", note}}, note});
  }
  table.svg = to_svg(bars);
  return table;
}

// Nodes of one name and one size are one row, as in `analyze`.
Section slowest_section(const Inspection& inspection) {
  if (!inspection.device) return {};
  std::map<std::pair<std::string_view, double>, std::vector<NodeId>> alike;
  for (NodeId id = 0; id < inspection.runs.size(); ++id) {
    if (const double time_ms = inspection.runs[id].time_ms; time_ms > 0)
      alike[{inspection.graph.nodes[id].name, time_ms}].push_back(id);
  }
  const auto total_ms = [&](const std::vector<NodeId>& nodes) {
    return inspection.runs[nodes[0]].time_ms * static_cast<double>(nodes.size());
  };
  Section table{.title = "The slowest nodes",
                .columns = {{"Node"},
                            {"First of them"},
                            {"Count", true},
                            {"Time of all", true, Column::Order::Falling},
                            {"Of the step", true},
                            {"Bound"}}};
  for (auto& entry : alike) table.row_nodes.push_back(std::move(entry.second));
  std::ranges::stable_sort(table.row_nodes, std::greater(), total_ms);
  table.row_nodes.resize(std::min(table.row_nodes.size(), slowest_boxes));
  for (const std::vector<NodeId>& nodes : table.row_nodes) {
    const Node& first = inspection.graph.nodes[nodes[0]];
    table.rows.push_back(
        {first.name, first.sources.empty() ? "" : inspection.graph.sources[first.sources[0]].name,
         format_exact(nodes.size()), format_time(total_ms(nodes)),
         share_of_step(total_ms(nodes), inspection),
         std::string(name_of(inspection.runs[nodes[0]].bound.value_or(Bound::Memory)))});
  }
  return table;
}

Section graph_section(const Inspection& inspection) {
  if (inspection.graph.nodes.size() > most_drawn_nodes)
    return {.lines = {fmt::format("The graph is not drawn, since it has more than {} nodes.",
                                  format_exact(most_drawn_nodes))}};
  return {.title = "Graph",
          .lines = {"Pick a node for its shapes and costs. A frame holds a block that repeats, and "
                    "a dashed arrow enters every copy. The "
                    "rows of the tables below lead to their nodes."},
          .graph = to_json(view_of(inspection), inspection)};
}

Section modules_section(const Structure& structure) {
  Section table{
      .title = "Modules",
      .columns = {{"Module"}, {"Type"}, {"Count", true}, {"Parameters", true}, {"FLOPs", true}}};
  for (const ModuleSummary& module : structure.modules) {
    table.rows.push_back({module.path, module.type, format_exact(module.count),
                          format_exact(module.parameters), format_si(module.flops.real())});
    table.row_nodes.push_back(module.nodes);
  }
  return table;
}

Section exact_patterns(const WorkloadProfile& profile) {
  Section table{.columns = {{"name"},
                            {"count", true},
                            {"confidence", true},
                            {"flops", true},
                            {"bytes", true},
                            {"evidence"},
                            {"hints"}}};
  for (const Finding& finding : profile.patterns) {
    std::vector<std::string> hints;
    for (const Hint& hint : finding.hints) hints.push_back(hint.sentence());
    table.rows.push_back(
        {finding.name, std::to_string(finding.matches.size()),
         fmt::format("{:.4f}", finding.confidence), fmt::format("{}", finding.cost.flops),
         fmt::format("{}", finding.cost.bytes()), join(finding.evidence, "; "), join(hints, "; ")});
  }
  return table;
}

}  // namespace

std::string render(const Inspection& inspection, OutputFormat format, bool colour) {
  const WorkloadProfile& profile = inspection.profile;
  if (format == OutputFormat::Json) return to_json(inspection);
  if (format == OutputFormat::Csv) return to_csv(exact_patterns(profile));
  if (format == OutputFormat::Table) {
    return to_text(
        without_empty_sections({verdict_of(inspection), outline_section(profile, true),
                                patterns_section(profile, true), hint_lines_section(inspection)}),
        colour);
  }
  Document document{verdict_of(inspection),
                    format == OutputFormat::Html ? graph_section(inspection) : Section(),
                    hints_section(inspection),
                    slowest_section(inspection),
                    outline_section(profile, false),
                    patterns_section(profile, false),
                    ops_section(inspection),
                    modules_section(profile.structure),
                    {.title = "Warnings", .lines = inspection.graph.info.warnings}};
  document[4].title = "Outline and patterns";
  return render(without_empty_sections(std::move(document)), format, colour);
}

}  // namespace ridgeline
