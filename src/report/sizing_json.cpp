#include "ridgeline/core/json_fields.hpp"
#include "ridgeline/core/option_rule.hpp"
#include "ridgeline/report/simulation.hpp"
#include "ridgeline/report/sizing.hpp"

namespace ridgeline {
namespace {

// Visits a request's options, and writes each under its key.
struct RequestEcho {
  JsonFields& out;

  template <typename T>
  void operator()(const char* name, const T& value, const char* /*help*/, const Rule& rule = {}) {
    const char* key = *rule.key != '\0' ? rule.key : name;
    if constexpr (std::is_same_v<T, std::vector<Device>>) {
      std::vector<std::string> names;
      for (const Device& device : value) names.push_back(device.name);
      out(key, names);
    } else if constexpr (std::is_same_v<T, std::optional<Coefficients>>) {
      out(key, value ? "given" : "shipped");
    } else if constexpr (std::is_same_v<T, std::optional<TokenLengths>>) {
      if (value && !value->is_fixed()) return out(key, describe(*value));
      out(key, value ? std::optional(value->low) : std::nullopt);
    } else {
      out(key, value);
    }
  }

  template <typename T>
  void choice(const char* name, const T& value, Choices<T> choices, const char* /*help*/) {
    out(name, std::ranges::find(choices, value, &std::pair<const char*, T>::second)->first);
  }
};

void request_fields(JsonFields& f, SizeRequest request) {
  std::vector<std::string> engines;
  for (std::size_t i = 0; i < request.devices.size(); ++i)
    engines.push_back(request.engine_on(i).name);
  request.memory_utilization = request.memory_utilization_on(0);
  request.engines = engines;
  const System system = request.cluster.on(request.devices[0]);
  request.cluster = {system.gpus_per_node, system.network_gb_per_s, system.gpus_per_domain};
  RequestEcho echo{f};
  fields(echo, request);
  f("engine", engines[0]);
}

void sized_layout_fields(JsonFields& f, const Layout& layout) {
  layout_fields(f, layout);
  f("gpus", layout.gpus(), "Of all workers.");
}

void point_fields(JsonFields& f, const Candidate& c, const SizeRequest& request) {
  layout_fields(f, c.layout);
  f("gpus", c.gpus(), "Of both pools, if it has two.");
  f.named("Point", "A layout at one batch size.");
  f("device", request.devices[c.device].name);
  f("batch_size", c.batch, "On each worker, over all of its ranks.");
  f("fits", c.fits, "Whether the batch fits in memory.");
  f("meets_limits", c.meets_limits, "Whether it is within the limits on latency.");
  f("ttft_ms", c.latency.ttft_ms, "The expected mean time to the first token (TTFT).");
  f("tpot_ms", c.latency.tpot_ms,
    "The expected mean time per output token after the first (TPOT).");
  f("total_ms", c.latency.total_ms, "The expected mean time of a whole request.");
  f("tokens_per_s", c.tokens_per_s, "Output tokens, in total.");
  f("tokens_per_s_per_gpu", c.tokens_per_s_per_gpu(), "`tokens_per_s` over `gpus`.");
}

void memory_fields(JsonFields& f, const GpuMemory& memory) {
  f.named("GpuMemory", "On the fullest GPU of a worker, at the candidate's batch.");
  f("weight_bytes", memory.weight_bytes);
  f("activation_bytes", memory.activation_bytes, "The peak while one chunk of a prompt is read.");
  f("logit_bytes", memory.logit_bytes, "The batch's scores over the vocabulary, for sampling.");
  f("reserve_bytes", memory.reserve_bytes,
    "The runtime's own: context, graphs and communication buffers.");
  f("kv_cache_bytes", memory.cache_bytes,
    "Key-value (KV) blocks and recurrent state, as the engine allocates them.");
  f("total_bytes", memory.total_bytes(), "The sum of the five above.");
  f("usable_bytes", memory.usable_bytes, "What the engine may take of the GPU's memory.");
  f("least_kv_cache_bytes", memory.least_cache_bytes,
    "With no rounding to blocks, and nothing kept past a sliding window.");
  f("unwindowed_kv_cache_bytes", memory.unwindowed_cache_bytes,
    "What an engine that ignores sliding windows would allocate.");
}

void allocation_fields(JsonFields& f, const std::pair<std::string, Allocation>& entry) {
  const auto& [title, held] = entry;
  f.named("Allocation", "What llama.cpp holds in one card's memory, or in the host's.");
  f("device", title);
  f("weight_bytes", held.weight_bytes);
  f("cache_bytes", held.cache_bytes, "The KV cache and recurrent state of every slot.");
  f("compute_bytes", held.compute_bytes, "Working buffers for a step.");
  f("reserve_bytes", held.reserve_bytes, "Left for the driver and the system.");
  f("total_bytes", held.total_bytes(), "The sum of the four above.");
  f("usable_bytes", held.usable_bytes, "What `total_bytes` must be within.");
}

void served_fields(JsonFields& f, const Served& served) {
  const Simulation& run = served.run;
  const auto ends = [](std::pair<double, double> r) { return std::vector{r.first, r.second}; };
  f.named("Served", "How a candidate serves the traffic.");
  f("max_batch_tokens", served.max_batch_tokens, "The most in a step, on each rank.");
  f("max_sequences", served.max_sequences, "The most requests in a step, on each worker.");
  f("requests_per_s", served.requests_per_s, "At the given load, over all replicas.");
  f("output_tokens_per_s", served.requests_per_s * served.output_tokens,
    "At the given load, over all replicas.");
  f.object("ttft_ms", run.ttft_ms, percentile_fields, "The time to the first token (TTFT).");
  f.object("tpot_ms", run.tpot_ms, percentile_fields,
           "A request's mean time per output token after the first (TPOT).");
  f.object("e2e_ms", run.e2e_ms, percentile_fields, "From a request's arrival to its last token.");
  f("ttft_p99_range_ms", ends(run.ttft_p99_range_ms), "Over other samples of such traffic.");
  f("tpot_p99_range_ms", ends(run.tpot_p99_range_ms), "Over other samples of such traffic.");
  f("p99_is_firm", run.p99_is_firm, "At least ten requests lie beyond it.");
  f("overloaded", run.overloaded, "A queue would grow without end at this rate.");
  f("simulated_requests", run.completed, "Those that the simulation completed.");
  f("simulated_replicas", served.simulated_replicas,
    "Those that were simulated, with their share of the traffic.");
  f("peak_cache_use", run.peak_cache_use,
    "The largest share of a worker's cache that running requests held.");
  f("prefix_hit_rate", run.prefix_hit_rate,
    "The share of prompt tokens that were found in the cache.");
  f("headroom", served.headroom,
    "The largest factor on the load that is within the limits; None if none that was tried breaks "
    "one.");
  f.or_null("breaks_first", served.breaks_first, "Past that: the flag of a limit, or `capacity`.");
}

void candidate_fields(JsonFields& f, const Candidate& c, const SizeRequest& request) {
  point_fields(f, c, request);
  f.named("Candidate", "A layout at its best batch size.");
  f("ttft_range_ms", std::vector{c.ttft_range.low, c.ttft_range.high},
    "Where a measured mean would lie, 8 times in 10.");
  f("tpot_range_ms", std::vector{c.tpot_range.low, c.tpot_range.high}, "Likewise, for `tpot_ms`.");
  f("total_range_ms", std::vector{c.total_range.low, c.total_range.high},
    "Likewise, for `total_ms`.");
  f("ttft_floor_ms", c.ttft_floor_ms, "The prefill by the datasheet, with no overhead or waiting.");
  f("tpot_floor_ms", c.tpot_floor_ms,
    "A token's decoding by the datasheet, with no overhead or waiting.");
  f.typed("time_basis", c.calibrated ? "calibrated" : "borrowed",
          "Literal['calibrated', 'borrowed']",
          "Whether the times rest on measurements of this device, or of others.");
  f("engine", request.engine_on(c.device).name);
  f("limited_by", c.limited_by, "What keeps the batch from being larger.");
  f("bottleneck", c.bottleneck, "What most of a token's time goes to.");
  f("max_batch_size", c.largest_batch, "The largest that fits in a worker's memory.");
  f("max_context_tokens", c.longest_context,
    "The longest single sequence that fits, up to the model's limit.");
  f("requests_per_s", c.requests_per_s, "The most that is within the limits.");
  f("cost_per_hour", c.cost_per_hour,
    "Of all its GPUs; every cost is None without `price_per_hour`.");
  f("cost_per_month", c.cost_per_month(), "Of 730 hours.");
  f("cost_per_million_tokens", c.cost_per_million_tokens,
    "At the load of the traffic if there is any, and otherwise at full load.");
  f("full_load_cost_per_million_tokens", c.full_load_cost_per_million_tokens,
    "Of output tokens with their prompts, at `requests_per_s`.");
  f("estimated_energy_j_per_token", c.energy_j_per_token,
    "For an output token, at full load and the GPUs' rated power; None with no rating.");
  f.object("memory_per_gpu", c.memory, memory_fields);
  f.list("memory_by_device", c.allocations, allocation_fields,
         "With llama.cpp: what its launch allocates on each card, and on a host that is named.");
  f("launch", c.launch, "Shell lines that start it.");
  f("model", c.model);
  f.object(
      "prefill", c.prefill,
      [&](JsonFields& inner, const PrefillPool& pool) {
        prefill_pool_fields(inner, pool.layout, request.devices[pool.device].name);
      },
      "With separate pools. The layout and the batch are then the decode workers'.");
  f("break_even_requests_per_s", c.break_even_requests_per_s,
    "The load from which it costs less than the provider's tokens.");
  f.or_null("precision", c.precision, "Where several are compared.");
  f.object("served", c.served, served_fields, "With traffic.");
}

void choice_fields(JsonFields& f, const Choice& c, const SizeRequest& request) {
  f.named("Choice", "One quantisation of one model on one device.");
  f("rank", c.rank, "Of its model and device, from 1.");
  f("model", c.model);
  f("device", request.devices[c.device].name);
  f("quantization", c.quantization);
  f("weight_bytes", c.weight_bytes, "Of the whole model.");
  f("fits", c.candidate.has_value(),
    "Whether it fits in memory, if need be with layers on the CPU.");
  f("recommended", c.recommended,
    "Whether it is the pick among the quantisations of its model and device.");
  f("context_tokens", c.context_tokens, "Of each request that runs at once.");
  f("max_context_tokens", c.longest_context, "With no offload, if it needs none as it is.");
  f.or_null("prompt_tokens_per_s", c.prompt_tokens_per_s, "For one prompt of 512 tokens.");
  f.or_null("output_tokens_per_s", c.output_tokens_per_s, "For each user, from an empty context.");
  f.or_null("full_output_tokens_per_s", c.full_output_tokens_per_s, "With the context full.");
  f.object(
      "candidate", c.candidate,
      [&](JsonFields& inner, const Candidate& its) { candidate_fields(inner, its, request); },
      "Its split, memory and launch, if it fits.");
}

void confidence_fields(JsonFields& f, const Confidence& confidence, const SizeRequest& request) {
  f.named("SizingConfidence", "Whether the pick survives the error of the time model.");
  f("step_time_range", std::vector{confidence.step_error.low, confidence.step_error.high},
    "Factors on the pick's step times that hold 8 in 10 measurements.");
  f("pick_holds", confidence.pick_holds, "It is within the limits at the slow end.");
  f("runner_up_within_error", confidence.runner_up_is_within_error,
    "It costs the same with headroom within the error, or else the pick may not hold.");
  f.object(
      "cheaper", confidence.cheaper,
      [&](JsonFields& inner, const Candidate& c) { candidate_fields(inner, c, request); },
      "One that is within the limits at the fast end.");
  f.object(
      "dearer", confidence.dearer,
      [&](JsonFields& inner, const Candidate& c) { candidate_fields(inner, c, request); },
      "If the pick does not hold, one that is within the limits at the slow end.");
  f("benchmark", confidence.benchmark,
    "Shell lines that measure one replica: of `cheaper` if the pick holds, or else of the pick.");
}

void separation_fields(JsonFields& f, const Separation& separation) {
  f.named("Separation", "The best with separate prefill workers, against the best without.");
  f("pays", separation.pays, "Whether separate prefill workers do better.");
  f("gain", separation.gain,
    "In tokens a second; with traffic and no count, the other's cost over its own.");
}

void speculation_fields(JsonFields& f, const SpeculationGain& speculation) {
  f.named("SpeculationGain", "What drafting does for the pick's layout.");
  f("gain", speculation.gain, "The time per token without it, over that with it.");
  f("break_even_batch_size", speculation.break_even_batch, "The least at which it no longer pays.");
}

void rejection_fields(JsonFields& f, const Rejection& rejection, const SizeRequest& request) {
  sized_layout_fields(f, rejection.layout);
  f.named("Rejection", "A layout that was ruled out.");
  f("device", request.devices[rejection.device].name);
  f("reason", rejection.reason);
  f.object("nearest_legal", rejection.nearest, sized_layout_fields,
           "For an illegal layout, the closest legal one of as many GPUs; otherwise None.");
}

}  // namespace

void fields(JsonFields& f, const Sizing& sizing) {
  const auto with_request = [&](auto add) {
    return [&, add](JsonFields& inner, const auto& item) { add(inner, item, sizing.request); };
  };
  f.named("Sizing", "If nothing is `feasible`, `reason` says why and `remedies` what would be.");
  f("schema", "ridgeline.sizing/1");
  f("model", sizing.model.name);
  f.object("query", sizing.request, request_fields, "The options, with defaults filled in.");
  f("feasible", sizing.feasible);
  f.null_if(sizing.feasible, "reason", sizing.reason);
  f("remedies", sizing.remedies);
  f("notes", sizing.notes, "Sentences on what else was searched.");
  f.list("candidates", sizing.candidates, with_request(candidate_fields), "The best first.");
  f.list("choices", sizing.choices, with_request(choice_fields), "With no lengths given.");
  f.list("rejected", sizing.rejected, with_request(rejection_fields));
  f.list("frontier", sizing.frontier, with_request(point_fields),
         "For each device, how throughput trades against the time per token.");
  f.object("confidence", sizing.confidence, with_request(confidence_fields), "With traffic.");
  f.object("separation", sizing.separation, separation_fields, "Where both were searched.");
  f.object("speculation", sizing.speculation, speculation_fields, "With speculative decoding.");
  f("warnings", sizing.warnings);
}

std::string to_json(const Sizing& sizing) { return json_text(json_of_fields(sizing)); }

}  // namespace ridgeline
