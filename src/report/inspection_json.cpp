#include "ridgeline/core/json_output.hpp"
#include "ridgeline/report/inspection.hpp"

namespace ridgeline {
namespace {

template <typename Items, typename Convert>
JsonOutput json_list(const Items& items, const Convert& convert) {
  JsonOutput list = JsonOutput::array();
  for (const auto& item : items) list.push_back(convert(item));
  return list;
}

JsonOutput text_or_null(std::string_view text) {
  return text.empty() ? JsonOutput() : JsonOutput(text);
}

JsonOutput hint_json(const Hint& hint) {
  return {{"text", hint.sentence()},
          {"saved_bytes", hint.saves ? hint.bytes : 0},
          {"saved_flops", hint.saves ? hint.flops : 0},
          {"keep_together", hint.keep_together}};
}

JsonOutput finding_json(const Graph& graph, const Finding& finding) {
  JsonOutput nodes = JsonOutput::array();
  JsonOutput sizes = JsonOutput::array();
  for (const auto& match : finding.matches) {
    const std::size_t before = nodes.size();
    for (const NodeId id : match) {
      for (const std::uint32_t source : graph.nodes[id].sources)
        nodes.push_back(graph.sources[source].name);
    }
    sizes.push_back(nodes.size() - before);
  }
  JsonOutput attributes = JsonOutput::object();
  for (const auto& [name, value] : finding.attributes) attributes[name] = value;
  return {{"name", finding.name},
          {"count", finding.matches.size()},
          {"confidence", finding.confidence},
          {"attributes", attributes},
          {"flops", finding.cost.flops},
          {"bytes", finding.cost.bytes()},
          {"evidence", finding.evidence},
          {"hints", json_list(finding.hints, hint_json)},
          {"nodes", std::move(nodes)},
          {"nodes_per_match", std::move(sizes)}};
}

JsonOutput structure_json(const Structure& structure) {
  const auto entry_json = [](const OutlineEntry& entry) -> JsonOutput {
    return {{"tower", entry.tower},
            {"parts", entry.parts},
            {"count", entry.count},
            {"flops", entry.flops}};
  };
  const auto module_json = [](const ModuleSummary& module) -> JsonOutput {
    return {{"path", module.path},
            {"type", text_or_null(module.type)},
            {"count", module.count},
            {"parameters", module.parameters},
            {"flops", module.flops}};
  };
  return {{"architecture", structure.architecture},
          {"depth", structure.depth},
          {"width", structure.width},
          {"parameters", structure.parameters},
          {"outline", json_list(structure.outline, entry_json)},
          {"modules", json_list(structure.modules, module_json)}};
}

JsonOutput metadata_json(const Inspection& inspection) {
  const Graph& graph = inspection.graph;
  const auto op_json = [](const OpSummary& op) -> JsonOutput {
    return {{"op", name_of(op.op)},
            {"count", op.count},
            {"flops", op.cost.flops},
            {"bytes", op.cost.bytes()}};
  };
  return {{"name", graph.info.name},
          {"source", graph.info.source},
          {"route", text_or_null(graph.info.route)},
          {"nodes", graph.sources.size()},
          {"flops", inspection.profile.total.flops},
          {"bytes", inspection.profile.total.bytes()},
          {"ops", json_list(inspection.profile.ops, op_json)},
          {"unknown_ops", graph.info.unknown_ops}};
}

JsonOutput context_json(const ModuleContext& context) {
  const auto shape_json = [](const Shape& shape) {
    return json_list(shape, [](const Dim& dim) { return dim.size.value(); });
  };
  const ModuleCall& call = context.call;
  return {{"path", call.path},
          {"type", call.type},
          {"input_shapes", json_list(call.inputs, shape_json)},
          {"output_shapes", json_list(call.outputs, shape_json)},
          {"phase", context.phase},
          {"role", context.role},
          {"notes", call.notes.empty() ? JsonOutput() : JsonOutput::parse(call.notes)}};
}

}  // namespace

std::string to_json(const Inspection& inspection) {
  const WorkloadProfile& profile = inspection.profile;
  const Classification& verdict = profile.classification;
  JsonOutput json;
  json["schema"] = "ridgeline.inspection/1";
  json["workload"] = name_of(verdict.workload);
  json["confidence"] = verdict.confidence;
  json["evidence"] = verdict.evidence;
  for (std::size_t i = 0; i < verdict.scores.size(); ++i) {
    json["scores"][std::string(name_of(static_cast<Workload>(i)))] = verdict.scores[i];
  }
  json["phase"] = text_or_null(profile.phase ? name_of(*profile.phase) : "");
  json["patterns"] = json_list(profile.patterns, [&](const Finding& finding) {
    return finding_json(inspection.graph, finding);
  });
  json["hints"] = json_list(profile.hints, hint_json);
  json["structure"] = structure_json(profile.structure);
  json["metadata"] = metadata_json(inspection);
  json["context"] = json_list(profile.context, context_json);
  json["warnings"] = inspection.graph.info.warnings;
  return json_text(json);
}

}  // namespace ridgeline
