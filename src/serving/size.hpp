#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ridgeline/serving/checkpoint.hpp"
#include "ridgeline/serving/deployment.hpp"
#include "ridgeline/serving/launch_plan.hpp"
#include "ridgeline/serving/memory.hpp"
#include "ridgeline/serving/ranges.hpp"

namespace ridgeline {

/// Whether the workers that decode also read the prompts.
enum class Pools : std::uint8_t { Best, Together, Separate };

/// A count that is given is not searched.
struct SizeRequest {
  std::vector<Device> devices = {};
  Requests requests = {};
  std::optional<Count> gpus = std::nullopt;  ///< Otherwise the fewest that do.
  std::optional<Count> tp = std::nullopt;
  std::optional<Count> pp = std::nullopt;
  std::optional<Count> ep = std::nullopt;
  std::optional<Count> batch = std::nullopt;  ///< Requests in flight on each replica.
  std::optional<double> max_ttft_ms = std::nullopt;
  std::optional<double> max_tpot_ms = std::nullopt;
  /// One for each device; or none, for each device's default.
  std::vector<std::string> engines = {};
  std::optional<double> memory_utilization = std::nullopt;  ///< Otherwise the engine's usual share.
  Cluster cluster = {};
  std::vector<double> prices_per_hour = {};  ///< Of one GPU: one for each device, or none.
  std::optional<Coefficients> coefficients = std::nullopt;
  /// Short for a `traffic` of `requests` at this rate.
  std::optional<double> requests_per_s = std::nullopt;
  Checkpoint checkpoint = {};
  /// Lengths and a rate that it gives take the place of those above.
  TrafficRequest traffic = {};
  SchedulerRequest scheduler = {};
  TailLimits tails = {};
  std::optional<Count> attention_dp = std::nullopt;
  PoolsRequest pools = {};
  Pools separation = Pools::Best;
  Extras extras = {};
  /// What a provider charges for a million tokens.
  std::optional<double> output_token_price = std::nullopt;
  std::optional<double> prompt_token_price = std::nullopt;

  bool pins_layout() const { return tp || pp || ep || attention_dp; }
  void free_layout() { tp = pp = ep = attention_dp = std::nullopt; }
  /// The GPUs of the smallest worker that has the degrees that are given.
  Count least_gpus() const {
    const Count least_tp = tp.value_or(1);
    return least_tp * pp.value_or(1) *
           attention_dp.value_or(tp ? ranks_for(least_tp, ep.value_or(1)) : 1);
  }
  double price_on(std::size_t device) const {
    return prices_per_hour.empty() ? 1 : prices_per_hour[device];
  }
  /// Whether it is answered by simulating. Otherwise it is about full load, in closed form.
  bool is_simulated() const {
    return requests.load != Load::Static && (requests_per_s || traffic.requests_per_s ||
                                             traffic.concurrency || !traffic.trace.empty());
  }
  const Engine& engine_on(std::size_t device) const;
  double memory_utilization_on(std::size_t device) const {
    return memory_utilization.value_or(engine_on(device).memory_utilization);
  }
};

/// The options of `ridgeline size`. Each line gives a flag with its help and its check, a keyword
/// in Python, and a key of the result's `query`. See commands/options.hpp.
void fields(auto& f, SizeRequest& r) {
  f("device", r.devices, "The GPU; repeat it to compare several",
    {.key = "devices", .required = true, .commas = true});
  fields(f, r.traffic);
  f("count", r.gpus, "The GPUs (default: the fewest that do, or with traffic the cheapest)");
  fields(f, r.tails);
  f("max_ttft_ms", r.max_ttft_ms, "A limit on the mean time to the first token");
  f("max_tpot_ms", r.max_tpot_ms, "A limit on the mean time for each later token");
  f("tp", r.tp, "Tensor parallelism");
  f("pp", r.pp, "Pipeline stages");
  f("ep", r.ep, "Groups of a stage's GPUs that the experts are spread over");
  f("attention_dp", r.attention_dp,
    "Ranks of TP GPUs with requests of their own, which share the experts");
  f.choice("pools", r.separation,
           {{"best", Pools::Best}, {"together", Pools::Together}, {"separate", Pools::Separate}},
           "Whether prompts have workers of their own (default: whichever is best)");
  fields(f, r.pools);
  fields(f, r.extras);
  f("batch_size", r.batch, "Requests in flight on each replica; with traffic, the most");
  fields(f, r.scheduler);
  f("engine", r.engines,
    "Such as vllm, sglang, trtllm or llama.cpp (default: the usual one on each device); or a list, "
    "with one for each --device",
    {.key = "engines", .commas = true});
  f.choice("load", r.requests.load, {{"closed-loop", Load::ClosedLoop}, {"static", Load::Static}},
           "Whether a request starts when one ends (the default), or all together");
  f("memory_utilization", r.memory_utilization,
    "The share of each GPU's memory that the engine may take (default 0.9; for llama.cpp, 1)",
    {.value = "R", .most = 1});
  f("price_per_hour", r.prices_per_hour, "Of one GPU; one for each --device");
  f("context_tokens", r.requests.slot_tokens,
    "For llama.cpp: the context of each request that runs at once (default: 8k, or with lengths a "
    "quarter more than those)",
    {.most = 1 << 24});
  f("output_token_price", r.output_token_price,
    "What a provider charges for a million; gives the load at which these GPUs cost as much");
  f("prompt_token_price", r.prompt_token_price, "Likewise, for a million prompt tokens",
    {.zero = true});
  fields(f, r.cluster);
  f("coefficients", r.coefficients, "What 'ridgeline fit' wrote");
}

/// Workers that only read prompts. With none, prompts arrive with their cache made.
struct PrefillPool {
  std::size_t device = 0;
  Layout layout = {.dp = 0};

  bool operator==(const PrefillPool&) const = default;
};

/// How a candidate serves the request's traffic.
struct Served {
  Count max_batch_tokens;
  Count max_sequences;
  Requests longest;  ///< The longest prompt, and what the longest request adds to it.
  bool shares_prefixes = false;
  double requests_per_s = 0;  ///< Of all replicas.
  double output_tokens = 0;   ///< The mean.
  Count simulated_replicas;
  Simulation run;  ///< Of those replicas.
  /// The largest factor on the rate, or on the clients, that was within the limits. None if no
  /// load breaks one.
  std::optional<double> headroom = std::nullopt;
  std::string breaks_first = {};   ///< Past that: the flag of a limit, or "capacity".
  Count prefill_batch_tokens = 0;  ///< The limits of separate prefill workers.
  Count prefill_sequences = 0;
};

/// With traffic, its batch and latencies are means at that load, and its throughput is the most
/// that is within the limits.
struct Candidate {
  std::size_t device = 0;  ///< In the request's list.
  Layout layout;
  Count batch;
  bool fits = false;
  bool meets_limits = false;
  Latency latency;
  double tokens_per_s = 0;  ///< Output tokens, in total.
  double tokens_per_s_per_gpu() const { return tokens_per_s / gpus().real(); }
  /// If so, `layout` and `batch` are those of the decode workers.
  std::optional<PrefillPool> prefill = std::nullopt;
  Count gpus() const { return layout.gpus() + (prefill ? prefill->layout.gpus() : 0); }

  // Filled in for the candidates of a result, and not for its frontier.
  Range ttft_range;
  Range tpot_range;
  Range total_range;
  double ttft_floor_ms = 0;
  double tpot_floor_ms = 0;
  GpuMemory memory;
  Count largest_batch;
  Count longest_context;
  double requests_per_s = 0;
  std::optional<double> cost_per_hour;
  std::optional<double> cost_per_million_tokens;  ///< At the request's rate, if it has one.
  std::optional<double> full_load_cost_per_million_tokens;
  std::optional<double> energy_j_per_token;  ///< At full load and the GPUs' power rating.
  bool calibrated = false;          ///< The device's kernels were measured, and are not borrowed.
  std::string limited_by;           ///< What keeps the batch from being larger.
  std::string bottleneck;           ///< What most of a token's time goes to.
  std::vector<std::string> launch;  ///< Shell lines that start it.
  LaunchPlan launch_plan = {};
  std::string model = {};
  std::string precision = {};  ///< Where several are compared.
  ServedTypes types = {};
  /// The load from which it costs less than the provider's tokens.
  std::optional<double> break_even_requests_per_s = std::nullopt;
  std::optional<Served> served = std::nullopt;
  /// With llama.cpp: what its launch allocates, by the title of each card and of the host.
  std::vector<std::pair<std::string, Allocation>> allocations = {};

  std::optional<double> cost_per_month() const {
    return cost_per_hour ? std::optional(730 * *cost_per_hour) : std::nullopt;
  }
};

/// Its layout, or its two pools.
std::string describe(const Candidate& candidate);

/// The best with separate prefill workers, against the best without.
struct Separation {
  bool pays = false;
  /// In tokens for each GPU; or with traffic and no count, the other's cost over its own. None if
  /// only one of the two is feasible.
  std::optional<double> gain = std::nullopt;
};

/// What drafting does for the pick's layout.
struct SpeculationGain {
  double gain = 1;  ///< The time per token without it, over that with it, at the pick's batch.
  std::optional<Count> break_even_batch = std::nullopt;  ///< The least at which it no longer pays.
};

/// Whether the pick for some traffic survives the error of the time model.
struct Confidence {
  Range step_error;         ///< Factors on the pick's step times that hold 8 in 10 measurements.
  bool pick_holds = false;  ///< It is within the limits at the slow end.
  /// It costs the same and its headroom is within the error, or it may be needed as the pick may
  /// not hold.
  bool runner_up_is_within_error = false;
  /// One that is within the limits at the fast end of its error, with its expected figures.
  std::optional<Candidate> cheaper = std::nullopt;
  /// Shell lines that measure one replica: of `cheaper` if the pick holds, or else of the pick.
  std::vector<std::string> benchmark = {};
  /// If the pick does not hold: the cheapest of its kind that does at the slow end.
  std::optional<Candidate> dearer = std::nullopt;
  /// The pick's TTFT and TPOT at the slow end; none if its queue then grows without end.
  std::optional<std::pair<double, double>> slow_p99_ms = std::nullopt;
};

struct Rejection {
  std::size_t device = 0;
  Layout layout;
  std::string reason;
  bool legal = true;  ///< If so, it was ruled out by memory, a link or a limit.
  std::optional<Layout> nearest = std::nullopt;  ///< For a layout that is not legal.
};

/// How a quantisation serves one person, from the worst to the best.
enum class Verdict : std::uint8_t { TooLarge, Slow, Coarse, Offloaded, Good };

/// One quantisation of one model on one device, in the plain answer.
struct Choice {
  std::size_t device = 0;
  std::string model;
  std::string quantization;
  Count parameters;
  Count weight_bytes;
  double bits_per_weight = 0;  ///< In the layers.
  bool is_given = false;       ///< It is the one file that the user named.
  Count context_tokens;        ///< Of each slot.
  /// With no offload if it needs none at `context_tokens`, and otherwise with any.
  Count longest_context = 0;
  std::optional<Candidate> candidate = std::nullopt;  ///< If it fits.
  double prompt_tokens_per_s = 0;
  double output_tokens_per_s = 0;       ///< For each slot while all write, from an empty context
  double full_output_tokens_per_s = 0;  ///< and at the end of a full one.
  Verdict verdict = Verdict::TooLarge;
  bool recommended = false;  ///< Among those of its model and device,
  Count rank = 1;            ///< which have this place among the others.
};

struct Sizing {
  ModelInfo model;
  SizeRequest request;
  bool feasible = false;
  /// The best batch of each layout, best first. A layout may leave some of a given count idle.
  std::vector<Candidate> candidates;
  std::vector<Rejection> rejected;
  std::vector<Candidate> frontier;  ///< For each device, by rising time per token.
  std::string reason;               ///< If nothing is feasible, with what would be.
  std::vector<std::string> remedies;
  std::vector<std::string> notes;  ///< Sentences on what else was searched.
  Count evaluated;
  std::vector<std::string> warnings;
  /// If some fit but none is within the limits, the one that misses them by the least.
  std::optional<Candidate> closest = std::nullopt;
  std::optional<Confidence> confidence = std::nullopt;
  std::optional<Separation> separation = std::nullopt;
  std::optional<SpeculationGain> speculation = std::nullopt;
  /// The plain answer. `candidates` then has the one that is recommended for each model and device.
  std::vector<Choice> choices = {};
  double comfortable_tokens_per_s = 0;
  /// For each device, the line that asks of it alone, with no limits and no layout; or none.
  std::vector<std::string> commands = {};
};

/// Throws unless the closed form can answer the request.
void check_closed_form(const SizeRequest& request);
/// Adds the doubts about the pick's split, if it has one.
void add_split_warnings(Sizing& sizing);

/// One of the models that are compared, in one of its precisions.
struct ModelVariant {
  const Graph* graph = nullptr;
  Checkpoint checkpoint = {};
  std::string precision = {};
  bool opens_model = true;  ///< In the plain answer: it is the first of its model,
  bool is_given = false;    ///< or the one file that the user named.
};

/// With traffic, the cheapest deployments that serve it within the limits. Otherwise the layouts
/// and batches with the most tokens per second per GPU within them.
Sizing size(const Graph& graph, SizeRequest request);
/// The same over several models and precisions.
Sizing size(std::span<const ModelVariant> variants, SizeRequest request);

}  // namespace ridgeline
