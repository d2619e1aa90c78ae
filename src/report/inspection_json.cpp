#include "ridgeline/core/json_fields.hpp"
#include "ridgeline/report/inspection.hpp"

namespace ridgeline {
namespace {

void hint_fields(JsonFields& f, const Hint& hint) {
  f.named("Advice", "A hint, with what following it saves in this step.");
  f("text", hint.sentence());
  f("saved_bytes", hint.saves ? hint.bytes : 0);
  f("saved_flops", hint.saves ? hint.flops : 0);
  f("saved_ms", hint.saved_ms, "With a device, in the result's own list of hints.");
  f("keep_together", hint.keep_together);
}

void finding_fields(JsonFields& f, const Finding& finding, const Graph& graph) {
  std::vector<std::string_view> nodes;
  std::vector<std::size_t> sizes;
  for (const auto& match : finding.matches) {
    const std::size_t before = nodes.size();
    for (const NodeId id : match) {
      for (const std::uint32_t source : graph.nodes[id].sources)
        nodes.emplace_back(graph.sources[source].name);
    }
    sizes.push_back(nodes.size() - before);
  }
  f.named("Finding", "The `count` matches of one pattern that have the same evidence.");
  f("name", finding.name);
  f("count", finding.matches.size());
  f("confidence", finding.confidence);
  f("attributes", finding.attributes);
  f("flops", finding.cost.flops);
  f("bytes", finding.cost.bytes());
  f("evidence", finding.evidence);
  f.list("hints", finding.hints, hint_fields);
  f("nodes", nodes, "The source nodes of one match after another.");
  f("nodes_per_match", sizes);
}

void outline_fields(JsonFields& f, const OutlineEntry& entry) {
  f.named("OutlineEntry");
  f("tower", entry.tower);
  f("parts", entry.parts);
  f("count", entry.count);
  f("flops", entry.flops);
}

void module_fields(JsonFields& f, const ModuleSummary& module) {
  f.named("ModuleSummary", "Modules that differ only in their numbers, as in 'layers.*.mlp'.");
  f("path", module.path);
  f.or_null("type", module.type);
  f("count", module.count);
  f("parameters", module.parameters);
  f("flops", module.flops);
}

void structure_fields(JsonFields& f, const Structure& structure) {
  f.named("Structure");
  f("architecture", structure.architecture);
  f("depth", structure.depth);
  f("width", structure.width);
  f("parameters", structure.parameters);
  f.list("outline", structure.outline, outline_fields);
  f.list("modules", structure.modules, module_fields);
}

void op_fields(JsonFields& f, const OpSummary& op) {
  f.named("OpSummary");
  f("op", op.op);
  f("count", op.count);
  f("flops", op.cost.flops);
  f("bytes", op.cost.bytes());
}

void metadata_fields(JsonFields& f, const Inspection& inspection) {
  const Graph& graph = inspection.graph;
  f.named("Metadata");
  f("name", graph.info.name);
  f("source", graph.info.source);
  f.or_null("route", graph.info.route);
  f("nodes", graph.sources.size());
  f("flops", inspection.profile.total.flops);
  f("bytes", inspection.profile.total.bytes());
  f.list("ops", inspection.profile.ops, op_fields);
  f("unknown_ops", graph.info.unknown_ops);
}

void context_fields(JsonFields& f, const ModuleContext& context) {
  const ModuleCall& call = context.call;
  f.named("ModuleContext", "One call of a PyTorch module.");
  f("path", call.path);
  f("type", call.type);
  f("input_shapes", call.inputs);
  f("output_shapes", call.outputs);
  f("phase", context.phase);
  f("role", context.role);
  f.typed("notes", call.notes.empty() ? JsonOutput() : JsonOutput::parse(call.notes), "Any",
          "What the hooks for its type returned.");
}

}  // namespace

void fields(JsonFields& f, const Inspection& inspection) {
  const WorkloadProfile& profile = inspection.profile;
  const Classification& verdict = profile.classification;
  std::vector<std::pair<Workload, double>> scores;
  for (const double score : verdict.scores)
    scores.emplace_back(static_cast<Workload>(scores.size()), score);
  f.named("Inspection", "What a model is. `str()` gives the screen that the command prints.");
  f("schema", "ridgeline.inspection/1");
  f.typed("workload", name_of(verdict.workload),
          "Literal['llm', 'vision', 'recsys', 'multimodal', 'unknown']");
  f("confidence", verdict.confidence);
  f("evidence", verdict.evidence);
  f("scores", scores);
  f.typed(
      "category", name_of(profile.categorization.category),
      "Literal['llm', 'vision', 'recsys', 'multimodal', 'speech', 'diffusion', 'graph', 'unknown']",
      "The workload, or a finer class.");
  f("category_confidence", profile.categorization.confidence);
  f("category_evidence", profile.categorization.evidence);
  f("phase", profile.phase, "prefill, decode, chunked_prefill or mixed.");
  f.list("patterns", profile.patterns, [&](JsonFields& inner, const Finding& finding) {
    finding_fields(inner, finding, inspection.graph);
  });
  f.null_if(!inspection.device, "device", inspection.device ? inspection.device->name : "");
  f.null_if(!inspection.device, "time_ms", inspection.time_ms, "The step's expected time there.");
  f.list("hints", profile.hints, hint_fields);
  f.object("structure", profile.structure, structure_fields);
  f.object("metadata", inspection, metadata_fields);
  f.list("context", profile.context, context_fields);
  f("warnings", inspection.graph.info.warnings);
}

std::string to_json(const Inspection& inspection) { return json_text(json_of_fields(inspection)); }

}  // namespace ridgeline
