#include "ridgeline/core/json_fields.hpp"
#include "ridgeline/report/inspection.hpp"

namespace ridgeline {
namespace {

void hint_fields(JsonFields& f, const Hint& hint) {
  f.named("Advice", "A hint, with what following it saves in this step.");
  f("text", hint.sentence());
  f("saved_bytes", hint.saves ? hint.bytes : 0, "Of memory traffic; 0 if it prices no saving.");
  f("saved_flops", hint.saves ? hint.flops : 0);
  f("saved_ms", hint.saved_ms, "With a device, in the result's own list of hints.");
  f("keep_together", hint.keep_together,
    "Whether a placement must keep each match's nodes on one device.");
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
  f("confidence", finding.confidence, "From 0 to 1; it ranks claims, and is not a probability.");
  f("attributes", finding.attributes, "The pattern's own figures, such as `heads` for attention.");
  f("flops", finding.cost.flops, "Of all matches together.");
  f("bytes", finding.cost.bytes(), "The memory traffic of all matches together.");
  f("evidence", finding.evidence);
  f.list("hints", finding.hints, hint_fields);
  f("nodes", nodes, "The source nodes of one match after another.");
  f("nodes_per_match", sizes, "How many of `nodes` each match has.");
}

void outline_fields(JsonFields& f, const OutlineEntry& entry) {
  f.named("OutlineEntry", "A run of like blocks.");
  f("tower", entry.tower, "The kind of input that it works on, such as ids.");
  f("parts", entry.parts, "What one block holds, as in 'attention, experts'.");
  f("count", entry.count, "The blocks in the run.");
  f("flops", entry.flops, "Of the whole run.");
}

void module_fields(JsonFields& f, const ModuleSummary& module) {
  f.named("ModuleSummary", "Modules that differ only in their numbers, as in 'layers.*.mlp'.");
  f("path", module.path);
  f.or_null("type", module.type, "The class, which is known for PyTorch modules only.");
  f("count", module.count);
  f("parameters", module.parameters, "Of all `count`, with their submodules.");
  f("flops", module.flops, "Of all `count`, with their submodules.");
}

void structure_fields(JsonFields& f, const Structure& structure) {
  f.named("Structure", "How the model is built.");
  f("architecture", structure.architecture, "Such as decoder-only, CNN or two-tower.");
  f("depth", structure.depth,
    "The layers that mix a sequence or a graph; with none, the most matrix products on a path.");
  f("width", structure.width, "The hidden size, a CNN's most channels, or the widest dense layer.");
  f("parameters", structure.parameters);
  f.list("outline", structure.outline, outline_fields);
  f.list("modules", structure.modules, module_fields,
         "Parents first; empty if the file has no names.");
}

void op_fields(JsonFields& f, const OpSummary& op) {
  f.named("OpSummary", "The nodes of one kind of op, with their costs summed.");
  f("op", op.op);
  f("count", op.count);
  f("flops", op.cost.flops);
  f("bytes", op.cost.bytes(), "Of memory traffic.");
}

void metadata_fields(JsonFields& f, const Inspection& inspection) {
  const Graph& graph = inspection.graph;
  f.named("Metadata", "Where the graph came from, and the totals of its step.");
  f("name", graph.info.name);
  f("source", graph.info.source, "config, onnx or trace.");
  f.or_null("route", graph.info.route,
            "How a PyTorch module was captured: fake, real, export or meta; otherwise None.");
  f("nodes", graph.sources.size(), "How many the source has.");
  f("flops", inspection.profile.total.flops);
  f("bytes", inspection.profile.total.bytes(), "Of memory traffic.");
  f.list("ops", inspection.profile.ops, op_fields, "By kind, the most FLOPs first.");
  f("unknown_ops", graph.info.unknown_ops, "Op types that could not be sized or costed.");
}

void context_fields(JsonFields& f, const ModuleContext& context) {
  const ModuleCall& call = context.call;
  f.named("ModuleContext", "One call of a PyTorch module.");
  f("path", call.path, "As in 'model.layers.0.mlp'; empty for the model itself.");
  f("type", call.type);
  f("input_shapes", call.inputs);
  f("output_shapes", call.outputs);
  f("phase", context.phase,
    "The model's, or forward if it has none; encode in an image or audio tower beside text.");
  f("role", context.role, "What it does, such as attention, mlp or head.");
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
  f("confidence", verdict.confidence,
    "In `workload`, from 0 to 1, or for unknown in the nearest class; not a probability.");
  f("evidence", verdict.evidence, "The clues that `workload` rests on.");
  f("scores", scores, "The confidence in each workload.");
  f.typed(
      "category", name_of(profile.categorization.category),
      "Literal['llm', 'vision', 'recsys', 'multimodal', 'speech', 'diffusion', 'graph', 'unknown']",
      "The workload, or a finer class.");
  f("category_confidence", profile.categorization.confidence);
  f("category_evidence", profile.categorization.evidence);
  f("phase", profile.phase,
    "prefill, decode, chunked_prefill or mixed; None if it keeps no cache.");
  f.list(
      "patterns", profile.patterns,
      [&](JsonFields& inner, const Finding& finding) {
        finding_fields(inner, finding, inspection.graph);
      },
      "By falling confidence.");
  f.null_if(!inspection.device, "device", inspection.device ? inspection.device->name : "",
            "The one that times are for; None if none was given.");
  f.null_if(!inspection.device, "time_ms", inspection.time_ms, "The step's expected time there.");
  f.list("hints", profile.hints, hint_fields, "Summed over the patterns, the most valuable first.");
  f.object("structure", profile.structure, structure_fields);
  f.object("metadata", inspection, metadata_fields);
  f.list("context", profile.context, context_fields, "Each module call of a PyTorch model.");
  f("warnings", inspection.graph.info.warnings);
}

std::string to_json(const Inspection& inspection) { return json_text(json_of_fields(inspection)); }

}  // namespace ridgeline
