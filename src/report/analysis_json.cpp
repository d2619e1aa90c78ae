#include "ridgeline/core/json_fields.hpp"
#include "ridgeline/report/analysis.hpp"

namespace ridgeline {
namespace {

void cost_fields(JsonFields& f, const Row& row, bool timed) {
  f("flops", row.cost.flops, "A multiply-add counts as two.");
  f("weight_bytes", row.cost.weight_bytes, "The weights that are read.");
  f("input_bytes", row.cost.input_bytes, "The activations and cache that are read.");
  f("output_bytes", row.cost.output_bytes, "The activations and cache that are written.");
  f("intensity", row.intensity(), "FLOPs for each byte that is moved.");
  f.when(timed, [&] {
    f("floor_ms", row.timing.floor_ms, "By the datasheet. The times and the bound need a device.");
    f("time_ms", row.timing.time_ms, "What is expected.");
    f.typed("bound", name_of(row.timing.bound), "Literal['compute', 'memory']",
            "What sets the floor or, for the whole step, most of it.");
  });
}

void model_fields(JsonFields& f, const Analysis& analysis) {
  const ModelInfo& model = analysis.model;
  f.named("ModelInfo", "What is known of the model besides its ops.");
  f("name", model.name);
  f("source", model.source, "config, onnx or trace.");
  f("family", model.family, "The model type that it is read as, or a file's format.");
  f("assumed", model.assumed, "Whether the family was given, and is not the config's own.");
  f("dtype", model.dtype, "Its main floating-point type.");
  f.or_null("quantization", model.quantization,
            "How its weights are quantised; None if they are not.");
  f("parameters", analysis.parameters.total, "All of them, with tied weights counted once.");
  f.null_if(!model.has_text, "text_parameters", analysis.parameters.text,
            "Without image and audio towers; None if it has no text part.");
  f("active_parameters", analysis.parameters.active,
    "Without towers, unread weights and the experts that one token does not use.");
  f.or_null("context_limit_tokens", model.context_limit,
            "The longest sequence that it allows; None if none is known.");
}

void group_fields(JsonFields& f, const Group& group) {
  f.named("Group", "`count` sequences of the same lengths.");
  f("count", group.count);
  f("cached_tokens", group.cached, "Already in the cache, for each sequence.");
  f("input_tokens", group.input, "New in this step, for each sequence.");
}

void query_fields(JsonFields& f, const Analysis& analysis) {
  const Step& step = analysis.step;
  const bool is_file = analysis.model.source != "config";
  std::vector<Group> groups;
  if (!is_file) groups.assign(step.groups().begin(), step.groups().end());
  f.named("Query", "A config's step has groups of sequences; a file's has inputs with shapes.");
  f.null_if(is_file, "batch_size", step[Symbol::Sequences],
            "The sequences in the step; None for a file.");
  f.list("groups", groups, group_fields);
  f.null_if(is_file, "images", step[Symbol::Images], "Encoded in the whole step; None for a file.");
  f("inputs", analysis.inputs, "A file's inputs, with their shapes.");
}

void layer_fields(JsonFields& f, const Row& row, const Analysis& analysis) {
  f.named("Layer", "One row. Its costs are for one of the `count` blocks that hold it.");
  f("name", row.name);
  f("op", row.op, "The kind of operation, such as Linear or Attention.");
  f("detail", row.detail,
    "What tells it from a row of the same name: a mask, a precision or a shape.");
  f("count", row.count);
  f("blocks", row.out_of, "How many there are in all.");
  cost_fields(f, row, analysis.verdict.has_value());
  f.when(analysis.verdict.has_value(),
         [&] { f("share", row.share, "Of the step's floor, for all `count` together."); });
  f.when(!analysis.sources.empty(), [&] {
    std::vector<std::string_view> nodes;
    for (const std::uint32_t source : row.sources)
      nodes.emplace_back(analysis.sources[source].name);
    f("bounded", row.bounded, "Whether a size in it depends on data, and is taken at its most.");
    f("nodes", nodes, "Those of the model's file that all `count` stand for. None for a config.");
  });
}

std::string_view fusion_name(Fusion fusion) {
  switch (fusion) {
    case Fusion::Compiler:
      return "compiler";
    case Fusion::Pointwise:
      return "pointwise";
    case Fusion::Engine:
      return "engine";
    case Fusion::None:
      break;
  }
  return "none";
}

void totals_fields(JsonFields& f, const Analysis& analysis) {
  Row sum{.cost = analysis.totals};
  if (analysis.verdict) sum.timing = analysis.verdict->timing;
  f.named("Totals", "The whole step: every row, times its `count`.");
  cost_fields(f, sum, analysis.verdict.has_value());
  f("linear_flops", analysis.totals.linear_flops,
    "Of products with a weight matrix, outside vision towers.");
  f("attention_flops", analysis.totals.attention_flops,
    "Of score and value products, over the pairs that the mask allows.");
  f("matmul_flops", analysis.totals.matmul_flops,
    "Of every product and convolution, with no saving for masks.");
  f.when(analysis.verdict.has_value(), [&] {
    const DeviceVerdict verdict = analysis.verdict.value_or(DeviceVerdict{});
    f("fusion", fusion_name(verdict.fusion), "What `time_ms` assumes of the runtime.");
    f("fused_floor_ms", verdict.fused_floor_ms, "The floor without the traffic that fusion saves.");
  });
}

void storage_fields(JsonFields& f, const Storage& storage) {
  f.named("Storage", "The least memory that the step needs on one device.");
  f("weight_bytes", storage.weight_bytes(),
    "The sum of active weights, additional experts and embeddings.");
  f("active_weight_bytes", storage.active_weight_bytes,
    "All but additional experts and embeddings, with towers and quantisation scales.");
  f("additional_expert_bytes", storage.additional_expert_bytes,
    "The experts that one token does not use, and `unused_weight_bytes`.");
  f("unused_weight_bytes", storage.unused_weight_bytes,
    "A file's weights that this pass does not read.");
  f("embedding_bytes", storage.embedding_bytes,
    "Look-up tables; a tied head is counted here, once.");
  f("kv_cache_bytes", storage.kv_cache_bytes,
    "Attention's keys and values for all sequences, cached and new.");
  f("state_bytes", storage.state_bytes, "The recurrent state of all sequences.");
  f("activation_bytes", storage.activation_bytes, "The most that is alive at once.");
  f("total_bytes", storage.total_bytes(),
    "Weights, cache, state and activations, with nothing for the runtime.");
}

void verdict_fields(JsonFields& f, DeviceVerdict verdict) {
  Device& device = verdict.device;
  f.named("Verdict", "The step on one device.");
  f("name", device.name);
  f("dtype", verdict.dtype, "The type of most matrix FLOPs, as the device runs it.");
  f("peak_tflops", device.peak_tflops[verdict.dtype], "The dense matrix peak in `dtype`.");
  f("memory_gb_per_s", device.memory_gb_per_s);
  f("ridge_flops_per_byte", verdict.ridge_flops_per_byte,
    "The intensity above which compute, and not memory, sets the floor.");
  f("memory_bytes", device.memory_bytes, "The device's capacity.");
  f("fits", verdict.fits, "Whether the storage's `total_bytes` is within that.");
  f.typed("time_basis", verdict.calibrated ? "calibrated" : "estimated",
          "Literal['calibrated', 'estimated']",
          "Calibrated if the expected times rest on measurements of this device.");
}

// All that the header of a checkpoint proves. The other keys are left out.
void weights_fields(JsonFields& f, const Analysis& analysis) {
  f.object("model", analysis, [](JsonFields& model, const Analysis& a) {
    model("name", a.model.name);
    model("family", a.model.family);
    model.or_null("quantization", a.model.quantization);
    model("parameters", a.parameters.total);
  });
  f.object("storage", analysis.storage, [](JsonFields& storage, const Storage& s) {
    storage("weight_bytes", s.weight_bytes());
  });
  f("layers", std::vector<std::string>());
  f("warnings", analysis.model.warnings);
}

}  // namespace

void fields(JsonFields& f, const Analysis& analysis) {
  f.named("Analysis", "One forward pass, layer by layer. `str()` gives the command's table.");
  f("schema", "ridgeline.analysis/1");
  f("weights_only", analysis.weights_only,
    "The type is not known, so only its parameters and bytes are. All else is None.");
  if (analysis.weights_only) return weights_fields(f, analysis);
  f.object("model", analysis, model_fields);
  f.object("query", analysis, query_fields, "The step that is costed.");
  f.list(
      "layers", analysis.rows,
      [&](JsonFields& layer, const Row& row) { layer_fields(layer, row, analysis); },
      "In execution order, unless sorted.");
  f.object("totals", analysis, totals_fields);
  f.object("storage", analysis.storage, storage_fields);
  f.when(analysis.verdict.has_value(),
         [&] { f.object("device", analysis.verdict, verdict_fields); });
  f.when(analysis.tensors.has_value(), [&] {
    f("tensors", analysis.tensors, "The shape of each tensor in the file, if they were asked for.");
  });
  f("bounded_tensors", analysis.bounded_tensors,
    "Those whose size depends on data, so that their shape is an upper bound.");
  f("unknown_ops", analysis.model.unknown_ops, "Op types that could not be sized or costed.");
  f("coverage", analysis.coverage, "The share of the file's nodes that are costed.");
  f("warnings", analysis.model.warnings);
}

std::string to_json(const Analysis& analysis) { return json_text(json_of_fields(analysis)); }

}  // namespace ridgeline
