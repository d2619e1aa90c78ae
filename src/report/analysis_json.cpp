#include "ridgeline/core/json_output.hpp"
#include "ridgeline/report/analysis.hpp"

namespace ridgeline {
namespace {

void add_traffic(JsonOutput& json, const Row& row) {
  json["flops"] = row.cost.flops;
  json["weight_bytes"] = row.cost.weight_bytes;
  json["input_bytes"] = row.cost.input_bytes;
  json["output_bytes"] = row.cost.output_bytes;
  json["intensity"] = row.intensity();
}

void add_timing(JsonOutput& json, const Timing& timing) {
  json["floor_ms"] = timing.floor_ms;
  json["time_ms"] = timing.time_ms;
  json["bound"] = name_of(timing.bound);
}

JsonOutput model_json(const Analysis& analysis) {
  const ModelInfo& model = analysis.model;
  return {
      {"name", model.name},
      {"source", model.source},
      {"family", model.family},
      {"assumed", model.assumed},
      {"dtype", name_of(model.dtype)},
      {"quantization", model.quantization.empty() ? JsonOutput() : JsonOutput(model.quantization)},
      {"parameters", analysis.parameters.total},
      {"text_parameters", model.has_text ? JsonOutput(analysis.parameters.text) : JsonOutput()},
      {"active_parameters", analysis.parameters.active},
      {"context_limit_tokens",
       model.context_limit ? JsonOutput(model.context_limit) : JsonOutput()}};
}

// A file's step is given by the shapes of its inputs, and a config's by groups of sequences.
JsonOutput query_json(const Analysis& analysis) {
  const Step& step = analysis.step;
  JsonOutput groups = JsonOutput::array();
  if (analysis.model.source != "config") {
    return {{"batch_size", nullptr},
            {"groups", groups},
            {"images", nullptr},
            {"inputs", analysis.inputs}};
  }
  for (const Group& group : step.groups()) {
    groups.push_back(
        {{"count", group.count}, {"cached_tokens", group.cached}, {"input_tokens", group.input}});
  }
  return {{"batch_size", step[Symbol::Sequences]},
          {"groups", groups},
          {"images", step[Symbol::Images]},
          {"inputs", JsonOutput::array()}};
}

JsonOutput layers_json(const Analysis& analysis) {
  JsonOutput layers = JsonOutput::array();
  for (const Row& row : analysis.rows) {
    JsonOutput json{{"name", row.name},
                    {"op", name_of(row.op)},
                    {"detail", row.detail},
                    {"count", row.count},
                    {"blocks", row.out_of}};
    add_traffic(json, row);
    if (analysis.verdict) {
      add_timing(json, row.timing);
      json["share"] = row.share;
    }
    if (!analysis.sources.empty()) {
      json["bounded"] = row.bounded;
      JsonOutput& nodes = json["nodes"] = JsonOutput::array();
      for (const std::uint32_t source : row.sources) nodes.push_back(analysis.sources[source].name);
    }
    layers.push_back(std::move(json));
  }
  return layers;
}

JsonOutput totals_json(const Analysis& analysis) {
  JsonOutput json;
  add_traffic(json, {.cost = analysis.totals});
  json["linear_flops"] = analysis.totals.linear_flops;
  json["attention_flops"] = analysis.totals.attention_flops;
  json["matmul_flops"] = analysis.totals.matmul_flops;
  if (analysis.verdict) add_timing(json, analysis.verdict->timing);
  return json;
}

JsonOutput storage_json(const Storage& storage) {
  return {{"weight_bytes", storage.weight_bytes()},
          {"active_weight_bytes", storage.active_weight_bytes},
          {"additional_expert_bytes", storage.additional_expert_bytes},
          {"embedding_bytes", storage.embedding_bytes},
          {"kv_cache_bytes", storage.kv_cache_bytes},
          {"state_bytes", storage.state_bytes},
          {"activation_bytes", storage.activation_bytes},
          {"total_bytes", storage.total_bytes()}};
}

// Names are unique, so they are appended without the search that makes an ordered object quadratic.
JsonOutput tensors_json(const Analysis& analysis) {
  JsonOutput json = JsonOutput::object();
  auto& entries = json.get_ref<JsonOutput::object_t&>();
  entries.reserve(analysis.tensors->size());
  for (const auto& [name, shape] : *analysis.tensors) {
    JsonOutput dims = JsonOutput::array();
    for (const Dim& dim : shape) dims.push_back(dim.size.value());
    entries.emplace_back(name, std::move(dims));
  }
  return json;
}

JsonOutput verdict_json(const DeviceVerdict& verdict) {
  const Device& device = verdict.device;
  return {{"name", device.name},
          {"dtype", name_of(verdict.dtype)},
          {"peak_tflops", device.peak_tflops.at(verdict.dtype)},
          {"memory_gb_per_s", device.memory_gb_per_s},
          {"ridge_flops_per_byte", verdict.ridge_flops_per_byte},
          {"memory_bytes", device.memory_bytes},
          {"fits", verdict.fits},
          {"time_basis", verdict.calibrated ? "calibrated" : "estimated"}};
}

}  // namespace

std::string to_json(const Analysis& analysis) {
  JsonOutput json;
  json["schema"] = "ridgeline.analysis/1";
  json["model"] = model_json(analysis);
  json["query"] = query_json(analysis);
  json["layers"] = layers_json(analysis);
  json["totals"] = totals_json(analysis);
  json["storage"] = storage_json(analysis.storage);
  if (analysis.verdict) json["device"] = verdict_json(*analysis.verdict);
  if (analysis.tensors) json["tensors"] = tensors_json(analysis);
  json["bounded_tensors"] = analysis.bounded_tensors;
  json["unknown_ops"] = analysis.model.unknown_ops;
  json["coverage"] = analysis.coverage;
  json["warnings"] = analysis.model.warnings;
  return json_text(json);
}

}  // namespace ridgeline
