#include "ridgeline/serving/size.hpp"

#include <algorithm>
#include <iterator>
#include <tuple>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/limits.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/serving/advice.hpp"
#include "ridgeline/serving/offers.hpp"
#include "ridgeline/serving/pools.hpp"
#include "ridgeline/serving/traffic_search.hpp"

namespace ridgeline {
namespace {

constexpr Count most_gpus = 4096;

// Lengths and a rate may each be given in two places. Afterwards both agree.
void settle_traffic(SizeRequest& request, const Graph& graph) {
  TrafficRequest& traffic = request.traffic;
  Requests& requests = request.requests;
  traffic.image_tokens = request.extras.images * graph.info.tokens_per_image;
  if (traffic.trace.empty()) {
    if (!traffic.prompt_tokens) traffic.prompt_tokens = TokenLengths::fixed(requests.prompt_tokens);
    if (!traffic.output_tokens) traffic.output_tokens = TokenLengths::fixed(requests.output_tokens);
    requests.prompt_tokens = Count::round(traffic.prompt_tokens->mean()) + traffic.image_tokens;
    requests.output_tokens = Count::round(traffic.output_tokens->mean());
  }
  if (!traffic.prefix_tokens) traffic.prefix_tokens = requests.prefix_tokens;
  if (traffic.trace.empty()) requests.prefix_tokens = traffic.prefix_tokens;
  if (!traffic.requests_per_s) traffic.requests_per_s = request.requests_per_s;
  request.requests_per_s = traffic.requests_per_s;
  requests.pooled = settled(request.extras, graph, requests.output_tokens.real(), "size").pooling;
  // At full load, a step of an embedding model is a batch that starts together.
  if (requests.pooled && !request.is_simulated()) requests.load = Load::Static;
}

// The closed form would silently ignore these.
void refuse_simulator_options(const SizeRequest& request) {
  const TrafficRequest& t = request.traffic;
  const SchedulerRequest& s = request.scheduler;
  const auto varies = [](const std::optional<TokenLengths>& l) { return l && !l->is_fixed(); };
  const std::initializer_list<std::pair<bool, const char*>> options{
      {request.tails.max_p99_ttft_ms || request.tails.max_p99_tpot_ms, "a limit on a p99"},
      {varies(t.prompt_tokens) || varies(t.output_tokens), "a length that varies"},
      {!t.trace.empty() || t.rate_factor, "a trace"},
      {t.concurrency.has_value(), "--concurrency"},
      {t.arrivals != Arrivals::Poisson || t.burstiness, "a pattern of arrivals"},
      {t.requests || t.seed, "a sample of requests"},
      {t.prefixes > 1, "--prefixes"},
      {t.turns > 1 || t.think_ms > 0, "a chat"},
      {s.max_batch_tokens || s.max_sequences || s.kv_tokens || s.block_tokens ||
           s.no_prefix_cache || s.no_overlap || s.router != Router::RoundRobin,
       "an option of the scheduler"}};
  for (const auto& [given, what] : options) {
    if (!given) continue;
    if (request.requests.load == Load::Static && !request.requests.pooled)
      throw Error(fmt::format("{} does not go with --load static", what), "leave one of them out");
    throw Error(fmt::format("{} needs traffic to simulate", what),
                "add --requests-per-second, --concurrency or --trace");
  }
}

void check_pools(SizeRequest& request) {
  if (request.pools.is_given() && request.separation == Pools::Together)
    throw Error("--pools together is given with the workers of separate pools", "leave one out");
  if (request.pools.is_given()) request.separation = Pools::Separate;
  for (std::size_t i = 0; request.separation == Pools::Separate && i < request.devices.size();
       ++i) {
    if (const Engine& engine = request.engine_on(i); !engine.has("pools"))
      throw Error(engine.title + " has no separate prefill workers",
                  "use --engine vllm, sglang or trtllm");
  }
  const bool has_one_output = request.traffic.trace.empty() && request.requests.output_tokens == 1;
  if (request.separation == Pools::Separate &&
      (request.requests.load == Load::Static || has_one_output || request.pp.value_or(1) > 1))
    throw Error("separate pools do not go with --load static, a pipeline or one output token",
                "leave one of them out");
}

void check_variants(std::span<const ModelVariant> variants, const Extras& extras) {
  const Graph& first = *variants[0].graph;
  for (const ModelVariant& variant : variants) {
    const Graph& other = *variant.graph;
    if (why_not_a_generator(other).empty() != why_not_a_generator(first).empty() ||
        (extras.images && other.info.tokens_per_image != first.info.tokens_per_image))
      throw Error(fmt::format("{} and {} would not get the same requests", first.info.name,
                              other.info.name),
                  "size each on its own");
  }
}

void check_request(const SizeRequest& request) {
  const auto require = [](bool holds, const std::string& cause, const std::string& remedy) {
    if (!holds) throw Error(cause, remedy);
  };
  const Requests& requests = request.requests;
  require(!request.devices.empty(), "no device is given", "add --device");
  require(requests.prompt_tokens && requests.output_tokens &&
              requests.prefix_tokens < requests.prompt_tokens,
          "a request needs an output, and a prompt that is longer than its cached prefix",
          "check the token counts");
  limits::tokens.check(requests.prompt_tokens + requests.output_tokens, "a request");
  const double share = request.memory_utilization.value_or(1);
  require(share > 0 && share <= 1, fmt::format("--memory-utilization is {}", share),
          "give a share from 0 to 1, such as 0.9");
  require(
      request.prices_per_hour.empty() || request.prices_per_hour.size() == request.devices.size(),
      "the prices do not match the devices", "give one --price-per-hour for each --device");
  require(!request.prices_per_hour.empty() ||
              (!request.output_token_price && !request.prompt_token_price),
          "a price for tokens is given, but none for the GPUs", "add --price-per-hour");
  require(request.engines.empty() || request.engines.size() == request.devices.size(),
          "the engines do not match the devices", "give one --engine, or one for each --device");
  for (std::size_t device = 0; device < request.devices.size(); ++device) {
    const Engine& engine = request.engine_on(device);
    const Count batch = request.scheduler.max_sequences.value_or(request.batch.value_or(1));
    const Count most = engine.most_sequences.value_or(batch);
    require(
        batch <= most,
        fmt::format("{} is {}, but {} runs at most {} requests at a time",
                    request.batch ? "--batch-size" : "--max-sequences", batch, engine.title, most),
        "lower it, and add replicas");
    require(engine.has_slots || !requests.slot_tokens,
            "--context-tokens is for llama.cpp, and " + engine.title + " has no slots",
            "leave it out, or give --engine llama.cpp");
  }
  require(!request.batch || !request.scheduler.max_sequences,
          "--batch-size and --max-sequences are both given",
          "with traffic they are one; give either");
  require(request.is_simulated() || !request.requests_per_s || !request.gpus,
          "--requests-per-second and --count are both given",
          "leave --count out; the traffic decides it");
  require(request.requests_per_s.value_or(1) > 0 && request.requests_per_s.value_or(1) <= 1e9,
          "--requests-per-second is out of range", "give a rate above 0, up to 1e9");
  const Count replica =
      request.tp.value_or(1) * request.pp.value_or(1) * request.attention_dp.value_or(1);
  require(max(request.gpus.value_or(1), max(replica, request.ep.value_or(1))) <= most_gpus,
          fmt::format("more than {} GPUs are asked for", most_gpus),
          "size fewer, and multiply the replicas");
  require(
      replica &&
          (request.separation == Pools::Separate || request.gpus.value_or(replica) % replica == 0),
      fmt::format("--count is {}, which is no multiple of TP x {}PP = {}", request.gpus.value_or(0),
                  request.attention_dp ? "attention DP x " : "", replica),
      "make it one, or leave --count out");
}

void add_frontier(Sizing& sizing, std::vector<Candidate>& tried) {
  std::ranges::sort(tried, {},
                    [](const Candidate& candidate) { return candidate.latency.tpot_ms; });
  double most = 0;
  for (const Candidate& candidate : tried) {
    if (!candidate.fits || candidate.tokens_per_s_per_gpu() <= most) continue;
    most = candidate.tokens_per_s_per_gpu();
    sizing.frontier.push_back(candidate);
  }
}

double total_merit(const Candidate& candidate) {
  return merit(candidate) * candidate.gpus().real();
}

// An awkward count, such as 5, may have only poor layouts or none. Those of fewer GPUs are added
// where they do better than all of them.
void add_smaller_layouts(LayoutSearch::Found& found, const LayoutSearch& search,
                         const SizeRequest& request) {
  double to_beat = 0;
  for (const Candidate& c : found.best) {
    if (c.fits && c.meets_limits && is_advised(c.layout, search.system()))
      to_beat = std::max(to_beat, total_merit(c));
  }
  std::ranges::copy_if(search.with_fewer(*request.gpus), std::back_inserter(found.best),
                       [&](const Candidate& c) { return total_merit(c) > to_beat; });
}

void size_on(Sizing& sizing, const LayoutSearch& search, std::vector<Candidate>& tried) {
  const SizeRequest& request = sizing.request;
  const std::size_t device = search.device();
  for (Candidate& candidate : separate_pools(search)) {
    sizing.feasible = true;
    search.add_details(sizing.candidates.emplace_back(std::move(candidate)));
  }
  if (request.separation == Pools::Separate) return;
  LayoutSearch::Found found = search.with_fewest();
  const bool feasible = found.is_feasible();
  sizing.feasible |= feasible;
  sizing.evaluated += found.tried.size();
  if (request.gpus) {
    add_smaller_layouts(found, search, request);
  } else if (feasible && request.requests_per_s) {
    found.best = search.with_traffic(found);
    // The frontier is that of one replica of the size that is picked.
    const Layout pick =
        std::ranges::min(found.best, {}, [&](const Candidate& c) {
          return std::tuple(!is_advised(c.layout, search.system()), c.layout.gpus(), -merit(c));
        }).layout;
    found.tried = search.with(pick.worker_gpus()).tried;
  } else if (feasible) {
    note_better_count(sizing, found.best, search.with_more(found.best[0].layout.gpus()));
  }
  if (!feasible && request.devices.size() > 1)
    sizing.notes.push_back(fmt::format("No layout on {} does.", request.devices[device].title));
  for (Candidate& candidate : found.best)
    search.add_details(sizing.candidates.emplace_back(std::move(candidate)));
  for (Rejection& rejection : found.rejected) {
    if (!rejection.legal)
      rejection.nearest = nearest_legal(
          rejection.layout, [&](const Layout& other) { return search.problem_of(other).empty(); });
    sizing.rejected.push_back(std::move(rejection));
  }
  add_frontier(sizing, found.tried);
  tried.insert(tried.end(), found.tried.begin(), found.tried.end());
  tried.insert(tried.end(), found.quickest.begin(), found.quickest.end());
}

void rank_candidates(Sizing& sizing) {
  const SizeRequest& request = sizing.request;
  std::ranges::stable_sort(sizing.candidates, std::greater(), [&](const Candidate& c) {
    const double gpus = c.gpus().real();
    const double outlay = request.requests_per_s ? outlay_of(c) : 0;
    // Of a given count, GPUs that are left idle count too.
    const double used = request.gpus ? gpus / request.gpus->real() : 1;
    return std::tuple(c.fits, c.meets_limits,
                      is_advised(c.layout, request.cluster.on(request.devices[c.device])), -outlay,
                      used * merit(c));
  });
  if (!sizing.feasible || !request.gpus) return;
  if (const Count idle = *request.gpus - sizing.candidates[0].gpus())
    sizing.notes.push_back(fmt::format(
        "It leaves {} of the {} GPUs idle: layouts of all give less, or are deep pipelines.", idle,
        *request.gpus));
}

void add_device_warnings(Sizing& sizing, const Graph& graph, std::size_t index) {
  const SizeRequest& request = sizing.request;
  const Device& device = request.devices[index];
  const Engine& engine = request.engine_on(index);
  const Coefficients& coefficients =
      request.coefficients ? *request.coefficients : shipped_coefficients();
  if (engine.has_slots) return;
  const auto lacking = std::ranges::find_if(graph.tensors, [&](const Tensor& t) {
    return t.format.compute && !device.peak_tflops.contains(*t.format.compute);
  });
  if (lacking != graph.tensors.end())
    sizing.warnings.push_back(
        fmt::format("{} has no {} arithmetic, so those products run in 16 bits", device.title,
                    name_of(*lacking->format.compute)));
  if (std::string unused = unused_fit_warning(coefficients, engine, device.name); !unused.empty())
    sizing.warnings.push_back(std::move(unused));
  if (!device.caveat.empty()) sizing.warnings.push_back(device.caveat);
  if (!KernelModel(device, coefficients.devices).is_calibrated())
    sizing.warnings.push_back(fmt::format(
        "no kernel was measured on {}, so its efficiencies are borrowed and its ranges wider",
        device.title));
  const auto& fitted = coefficients.device_engines;
  if (fitted.contains(device.name) && fitted.at(device.name).contains(engine.name)) return;
  if (replaces_shipped(coefficients, engine)) {
    sizing.warnings.push_back(
        fmt::format("--coefficients sets the overheads of {} for every device, and does not say "
                    "whether they were measured on {}; fit again to keep devices apart",
                    engine.title, device.title));
  }
}

void add_pick_warnings(Sizing& sizing) {
  const SizeRequest& request = sizing.request;
  std::ranges::copy(doubts_about(request.extras), std::back_inserter(sizing.warnings));
  if (request.max_tpot_ms && request.requests.output_tokens == 1)
    sizing.warnings.emplace_back(
        "a request of one output token has no later ones, so --max-tpot-ms limits a step that it "
        "never takes");
  if (sizing.model.dtype == DType::Fp32)
    sizing.notes.emplace_back(
        "It is sized in FP32, as the checkpoint is stored. Most serve it with --weight-dtype "
        "bf16.");
  if (sizing.candidates.empty()) return;
  const Layout& pick = sizing.candidates[0].layout;
  if (spans_domains(pick, request.cluster.on(request.devices[sizing.candidates[0].device])))
    sizing.warnings.emplace_back(spanning_warning);
  add_split_warnings(sizing);
  if (pick.pp > 1 && !pick.split)
    sizing.warnings.emplace_back("the pick is a pipeline, whose time rests on assumed figures");
}

std::string context_problem(const Graph& graph, const SizeRequest& request) {
  const Requests& requests = request.requests;
  const Count length = requests.prompt_tokens + (requests.pooled ? 0 : requests.output_tokens);
  const std::string limit = format_exact(graph.info.context_limit);
  if (length > graph.info.context_limit)
    return fmt::format("a request of {} tokens is past the model's context limit of {}",
                       format_exact(length), limit);
  const Engine& engine = request.engine_on(0);
  return fmt::format("{} needs a prompt to leave {} tokens of the model's context limit of {}",
                     engine.title, engine.context_after_prompt, limit);
}

std::string why_infeasible(const Sizing& sizing, const std::vector<Candidate>& tried) {
  if (sizing.request.separation == Pools::Separate)
    return "no two pools fit in memory and are within the limits";
  const std::string layout = sizing.request.gpus && !sizing.candidates.empty() &&
                                     sizing.candidates[0].layout.gpus() < *sizing.request.gpus
                                 ? fmt::format("layout of all {} GPUs", *sizing.request.gpus)
                                 : "layout";
  if (std::ranges::any_of(tried, &Candidate::fits))
    return fmt::format("no {} is within the latency limits", layout);
  const bool some_legal = !tried.empty() || std::ranges::any_of(sizing.rejected, &Rejection::legal);
  if (some_legal && layout == "layout") return "it does not fit in memory";
  if (some_legal) return fmt::format("no legal {} fits in memory", layout);
  if (sizing.rejected.empty()) return "no layout has those degrees";
  return "the layout is not legal: " + sizing.rejected[0].reason;
}

// On one number of GPUs, the best of each kind on the pick's device.
void compare_separation(Sizing& sizing) {
  if (!sizing.feasible || sizing.request.separation != Pools::Best) return;
  const Candidate& pick = sizing.candidates[0];
  const auto best = [&](bool separate) {
    return std::ranges::find_if(sizing.candidates, [&](const Candidate& c) {
      return c.prefill.has_value() == separate && c.fits && c.meets_limits &&
             c.device == pick.device && c.model == pick.model && c.precision == pick.precision;
    });
  };
  const auto separate = best(true);
  const auto together = best(false);
  if (separate == sizing.candidates.end()) return;
  sizing.separation = {pick.prefill.has_value()};
  if (together != sizing.candidates.end())
    sizing.separation->gain = separate->tokens_per_s / together->tokens_per_s;
}

void size_at_full_load(Sizing& sizing, std::span<const ModelVariant> variants) {
  refuse_simulator_options(sizing.request);
  std::vector<Candidate> tried;
  bool within_context = false;
  for (const OfferLine& line : offer_lines(sizing, variants)) {
    const std::size_t first = sizing.candidates.size();
    const std::size_t first_point = sizing.frontier.size();
    within_context |= line.search.is_within_context();
    size_on(sizing, line.search, tried);
    for (Candidate& c : std::span(sizing.candidates).subspan(first))
      c.precision = line.variant.precision;
    for (Candidate& c : std::span(sizing.frontier).subspan(first_point)) {
      c.model = line.variant.graph->info.name;
      c.precision = line.variant.precision;
    }
  }
  rank_candidates(sizing);
  const Candidate* pick = sizing.candidates.empty() ? nullptr : sizing.candidates.data();
  std::erase_if(sizing.frontier, [&](const Candidate& c) {
    return pick != nullptr && (c.model != pick->model || c.precision != pick->precision);
  });
  const Graph& graph = *variants.back().graph;
  if (sizing.feasible) return;
  if (within_context) {
    sizing.reason = why_infeasible(sizing, tried);
    add_remedies(sizing, graph, tried);
  } else {
    sizing.reason = context_problem(graph, sizing.request);
    add_context_remedy(sizing, graph);
  }
}

void judge_speculation(Sizing& sizing, std::span<const ModelVariant> variants) {
  if (!sizing.request.extras.draft_tokens || !sizing.feasible) return;
  const Candidate& pick = sizing.candidates[0];
  const ModelVariant& variant = *std::ranges::find_if(variants, [&](const ModelVariant& v) {
    return v.graph->info.name == pick.model && v.precision == pick.precision;
  });
  const SizeRequest request = request_for(variant, sizing.request);
  sizing.speculation = LayoutSearch(*variant.graph, request, pick.device).speculation_gain(pick);
  sizing.request.extras = request.extras;
}

}  // namespace

std::string describe(const Candidate& candidate) {
  return candidate.prefill ? describe(candidate.prefill->layout, candidate.layout)
                           : describe(candidate.layout);
}

void check_closed_form(const SizeRequest& request) {
  refuse_simulator_options(request);
  check_request(request);
}

void add_split_warnings(Sizing& sizing) {
  if (sizing.candidates.empty()) return;
  const Candidate& pick = sizing.candidates[0];
  if (!pick.layout.split) return;
  const Device& device = sizing.request.devices[pick.device];
  if (!device.parts.empty() && !device.caveat.empty()) sizing.warnings.push_back(device.caveat);
  std::ranges::copy(doubts_about(machine_of(device, pick.layout.pp), *pick.layout.split),
                    std::back_inserter(sizing.warnings));
}

const Engine& SizeRequest::engine_on(std::size_t device) const {
  if (engines.empty()) return default_engine(devices.at(device));
  const Engine& named = find_engine(engines.at(device));
  // Overheads that a file sets under this very name are meant to be used.
  if (coefficients && replaces_shipped(*coefficients, named)) return named;
  return engine_for(named, devices.at(device));
}

Sizing size(const Graph& graph, SizeRequest request) {
  const ModelVariant only{&graph, request.checkpoint};
  return size(std::span(&only, 1), std::move(request));
}

Sizing size(std::span<const ModelVariant> variants, SizeRequest request) {
  if (variants.empty()) throw Error("no model is given", "give one variant or more");
  const Graph& graph = *variants[0].graph;
  request.checkpoint = variants.back().checkpoint;
  settle_traffic(request, graph);
  check_pools(request);
  check_request(request);
  check_variants(variants, request.extras);
  if (const Requests& r = request.requests;
      r.slot_tokens && r.slot_tokens < r.prompt_tokens + r.output_tokens)
    throw Error("--context-tokens is less than the prompt and the output", "raise it");
  Sizing sizing{.model = graph.info, .request = std::move(request)};
  for (std::size_t i = 0; i < sizing.request.devices.size(); ++i) {
    Device& device = sizing.request.devices[i];
    device = as_served_by(sizing.request.engine_on(i), device, sizing.warnings);
  }
  for (const ModelVariant& variant : variants)
    std::ranges::copy(variant.graph->info.warnings, std::back_inserter(sizing.warnings));
  if (sizing.request.is_simulated()) {
    search_traffic(sizing, variants);
    if (!sizing.feasible) add_traffic_remedies(sizing, *variants.back().graph);
  } else {
    size_at_full_load(sizing, variants);
  }
  if (sizing.request.gpus) compare_separation(sizing);
  judge_speculation(sizing, variants);
  for (const ModelVariant& variant : variants) {
    for (std::size_t device = 0; device < sizing.request.devices.size(); ++device)
      add_device_warnings(sizing, *variant.graph, device);
  }
  sizing.request.extras.pooling = sizing.request.requests.pooled;
  add_pick_warnings(sizing);
  remove_repeats(sizing.warnings);
  return sizing;
}

}  // namespace ridgeline
