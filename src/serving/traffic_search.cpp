#include "ridgeline/serving/traffic_search.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/serving/benchmark_command.hpp"
#include "ridgeline/serving/separate_fleets.hpp"

namespace ridgeline {
namespace {

constexpr double headroom_step = 1.03;

// All models get the same requests. 0 if none has a limit.
Count shortest_context(std::span<const ModelVariant> variants) {
  Count shortest;
  for (const ModelVariant& variant : variants) {
    const Count limit = variant.graph->info.context_limit;
    if (limit && (!shortest || limit < shortest)) shortest = limit;
  }
  return shortest;
}

// A deployment that takes so many times as long does as the real one would if all else were as much
// quicker.
SizeRequest as_if_slower(SizeRequest request, double slowdown) {
  TrafficRequest& traffic = request.traffic;
  for (auto* rate : {&request.requests_per_s, &traffic.requests_per_s}) {
    if (*rate) **rate *= slowdown;
  }
  for (auto* limit : {&request.max_ttft_ms, &request.max_tpot_ms, &request.tails.max_p99_ttft_ms,
                      &request.tails.max_p99_tpot_ms}) {
    if (*limit) **limit /= slowdown;
  }
  traffic.think_ms /= slowdown;
  return request;
}

// Turns the fleets that the search finds into the answer: ranked, with headroom and doubts.
class TrafficSearch {
 public:
  TrafficSearch(Sizing& sizing, Trials& trials, std::span<const ModelVariant> variants)
      : sizing_(sizing),
        request_(sizing.request),
        trials_(trials),
        traffic_(trials.traffic()),
        shortest_context_(shortest_context(variants)),
        offers_(sizing, trials, variants),
        search_(sizing, trials, offers_),
        separate_(sizing, traffic_, offers_, search_) {}

  void run();

 private:
  const std::vector<Fleet>& find_fleets();
  Candidate point_of(const Fleet& fleet, const Trial& trial, double load) const;
  Candidate candidate_of(const Fleet& fleet, std::vector<Candidate>& sweep);
  std::optional<Fleet> cheaper_within_error(double cost);
  std::optional<Candidate> cheapest_if_slower(const Fleet& pick, double slowdown);
  void add_confidence(const Fleet& pick);
  void add_doubts();
  void explain_failure();

  Sizing& sizing_;
  const SizeRequest& request_;
  const Trials& trials_;
  const Traffic& traffic_;
  Count shortest_context_;
  Offers offers_;
  FleetSearch search_;
  SeparateFleets separate_;
};

const std::vector<Fleet>& TrafficSearch::find_fleets() {
  if (request_.separation != Pools::Separate) search_.run();
  separate_.run();
  return search_.fleets();
}

Candidate TrafficSearch::point_of(const Fleet& fleet, const Trial& trial, double load) const {
  const Simulation& run = trial.run;
  const OfferLine& line = *fleet.offer->line;
  const double output_tokens = traffic_.mean_output_tokens();
  const double requests_per_s =
      traffic_.requests_per_s > 0
          ? load * traffic_.requests_per_s
          : run.requests_per_s * fleet.replicas.real() / trial.workers.real();
  Candidate point{.device = line.device,
                  .layout = fleet.offer->layout,
                  .batch = max(Count::round(run.mean_running), 1),
                  .fits = true,
                  .meets_limits = trial.broken.empty(),
                  .latency = {.ttft_ms = run.ttft_ms.mean,
                              .tpot_ms = run.tpot_ms.mean,
                              .total_ms = run.e2e_ms.mean,
                              .decode_ms = run.itl_ms.p50},
                  .tokens_per_s = requests_per_s * output_tokens,
                  .prefill = fleet.offer->prefill,
                  .model = line.variant.graph->info.name};
  point.layout.dp = fleet.replicas;
  point.precision = line.variant.precision;
  point.served = {.max_batch_tokens = fleet.pool->max_batch_tokens,
                  .max_sequences = fleet.pool->max_sequences,
                  .longest = offers_.longest(),
                  .shares_prefixes = !traffic_.segments.empty(),
                  .requests_per_s = requests_per_s,
                  .output_tokens = output_tokens,
                  .simulated_replicas = trial.workers,
                  .run = run};
  if (const auto& prefill = fleet.pool->prefill) {
    point.served->prefill_batch_tokens = prefill->max_batch_tokens;
    point.served->prefill_sequences = prefill->max_sequences;
  }
  return point;
}

// Raises the load until a limit breaks. The runs that held go to `sweep`.
Candidate TrafficSearch::candidate_of(const Fleet& fleet, std::vector<Candidate>& sweep) {
  Candidate candidate = point_of(fleet, fleet.trial, 1);
  sweep.push_back(candidate);
  const bool limited = request_.max_ttft_ms || request_.max_tpot_ms ||
                       request_.tails.max_p99_ttft_ms || request_.tails.max_p99_tpot_ms;
  const double clients = traffic_.concurrency.real();
  const bool can_break = clients > 0 ? limited : traffic_.requests_per_s > 0;
  if (candidate.meets_limits && can_break && candidate.served) {
    Served& served = *candidate.served;
    const double full = fleet.replicas.real() / fleet.offer->busy_replicas;
    double held = 1;
    double broke = HUGE_VAL;
    for (double load = std::max(full, 1.2);
         broke > held * headroom_step && held < 64 * std::max(full, 1.0) &&
         (clients == 0 || (broke - held) * clients > 1.5);
         load = std::isfinite(broke) ? std::max(std::sqrt(held * broke), broke / 1.5)
                                     : 1.5 * held) {
      if (clients > 0) load = std::max(std::round(load * clients), held * clients + 1) / clients;
      const Trial trial = search_.tried(*fleet.pool, fleet.replicas, {.load = load});
      if (trial.broken.empty()) {
        held = load;
        candidate.tokens_per_s = sweep.emplace_back(point_of(fleet, trial, load)).tokens_per_s;
      } else {
        broke = load;
        served.breaks_first = trial.broken;
      }
    }
    if (std::isfinite(broke)) served.headroom = held;
  }
  const OfferLine* reading = fleet.offer->reading;
  fleet.offer->line->search.add_details(candidate, reading != nullptr ? &reading->search : nullptr);
  return candidate;
}

std::optional<Fleet> TrafficSearch::cheaper_within_error(double cost) {
  std::vector<Fleet> rivals;
  for (const Offer& offer : offers_.all()) {
    const Count replicas =
        min(whole_replicas(std::floor(cost / same_cost / offer.price)), offer.most_replicas);
    if (replicas >= offer.least_replicas) rivals.push_back({&offer, nullptr, replicas, {}});
  }
  std::ranges::stable_sort(rivals, {}, &Fleet::cost);
  for (const Fleet& rival : rivals) {
    const double faster = rival.offer->line->search.step_error(rival.offer->layout).low;
    if (std::optional<Fleet> fleet =
            search_.within_limits(*rival.offer, rival.replicas, {.slowdown = faster})) {
      fleet->trial = search_.tried(*fleet->pool, fleet->replicas, {}, /*to_the_end=*/true);
      return fleet;
    }
  }
  return std::nullopt;
}

// The search again, for the pick's model and its kind of pools. What that finds is then run on the
// traffic as it is.
std::optional<Candidate> TrafficSearch::cheapest_if_slower(const Fleet& pick, double slowdown) {
  Sizing scratch{.model = sizing_.model, .request = as_if_slower(request_, slowdown)};
  scratch.request.separation = pick.offer->prefill ? Pools::Separate : Pools::Together;
  Trials trials(scratch.request, trials_, slowdown);
  TrafficSearch slowed(scratch, trials, {&pick.offer->line->variant, 1});
  slowed.search_.want_only_the_cheapest();
  const std::vector<Fleet>& fleets = slowed.find_fleets();
  if (fleets.empty()) return std::nullopt;
  const Fleet& fleet = fleets[0];
  Trials as_asked(request_, trials_, 1);  // These remember the pool, which does not outlive them.
  Candidate found =
      point_of(fleet, as_asked.run(*fleet.pool, fleet.replicas, {}, /*to_the_end=*/true), 1);
  const OfferLine* reading = fleet.offer->reading;
  fleet.offer->line->search.add_details(found, reading != nullptr ? &reading->search : nullptr);
  return found;
}

void TrafficSearch::add_confidence(const Fleet& pick) {
  Confidence& confidence = sizing_.confidence.emplace();
  confidence.step_error = pick.offer->line->search.step_error(pick.offer->layout);
  const double slower = confidence.step_error.high;
  const Trial slow =
      search_.tried(*pick.pool, pick.replicas, {.slowdown = slower}, /*to_the_end=*/true);
  confidence.pick_holds = slow.broken.empty();
  if (!slow.run.overloaded)
    confidence.slow_p99_ms = {slower * slow.run.ttft_ms.p99, slower * slow.run.tpot_ms.p99};
  if (!confidence.pick_holds) confidence.dearer = cheapest_if_slower(pick, slower);
  const Candidate& best = sizing_.candidates[0];
  if (sizing_.candidates.size() > 1) {
    const Candidate& next = sizing_.candidates[1];
    const bool costs_the_same = outlay_of(next) <= same_cost * outlay_of(best);
    confidence.runner_up_is_within_error =
        costs_the_same ? next.tokens_per_s * slower >= best.tokens_per_s
                       : !confidence.pick_holds &&
                             (!confidence.dearer ||
                              outlay_of(next) <= same_cost * outlay_of(*confidence.dearer));
  }
  const OfferLine* measured = pick.offer->line;
  if (const std::optional<Fleet> cheaper = cheaper_within_error(pick.cost())) {
    confidence.cheaper = point_of(*cheaper, cheaper->trial, 1);
    cheaper->offer->line->search.add_details(*confidence.cheaper);
    if (confidence.pick_holds) measured = cheaper->offer->line;
  }
  const Candidate& doubted =
      confidence.pick_holds && confidence.cheaper ? *confidence.cheaper : best;
  if (!doubted.launch.empty())
    confidence.benchmark = benchmark_lines(measured->request, traffic_, doubted,
                                           measured->search.loading().other_checkpoint.empty());
}

void TrafficSearch::add_doubts() {
  const Candidate& pick = sizing_.candidates[0];
  if (!pick.served) return;
  const Simulation& run = pick.served->run;
  if (!run.p99_is_firm) {
    sizing_.warnings.push_back(
        fmt::format("a p99 of {} is not firm, and so neither is the pick; it takes 1,000 or more",
                    plural(run.completed, "request")));
  } else if (run.ttft_p99_range_ms.second > request_.tails.max_p99_ttft_ms.value_or(HUGE_VAL) ||
             run.tpot_p99_range_ms.second > request_.tails.max_p99_tpot_ms.value_or(HUGE_VAL)) {
    sizing_.notes.emplace_back(
        "A limit lies within the range of its p99, so another sample of such traffic may break "
        "it. More requests narrow the range.");
  }
  if (run.completed < run.settling_requests ||
      (traffic_.is_trace && run.duration_ms < 5 * run.e2e_ms.mean))
    sizing_.warnings.emplace_back(
        "the traffic ends before the replicas fill up, so more of it may need more GPUs");
  for (const OfferLine& line : offers_.lines()) {
    if (line.least_cost <= search_.bound_on(line)) continue;
    sizing_.notes.push_back(fmt::format(
        "No layout on {}{} serves this within the limits, at up to {:g} times the cost.",
        request_.devices[line.device].title,
        (line.variant.graph->info.name == pick.model ? ""
                                                     : " for " + line.variant.graph->info.name) +
            (line.variant.precision.empty() ? "" : " in " + line.variant.precision),
        dearest_listed));
  }
}

void TrafficSearch::explain_failure() {
  if (request_.separation == Pools::Separate) {
    sizing_.reason = "no two pools serve the traffic within the limits";
    return;
  }
  if (offers_.all().empty()) {
    const bool legal = std::ranges::any_of(sizing_.rejected, &Rejection::legal);
    sizing_.reason = legal ? "it does not fit in memory"
                     : sizing_.rejected.empty()
                         ? "no layout has those degrees"
                         : "the layout is not legal: " + sizing_.rejected[0].reason;
    return;
  }
  // With so many GPUs, the one with the most to spare; otherwise the quickest, half loaded.
  const Offer& offer = *std::ranges::min_element(offers_.all(), {}, [&](const Offer& o) {
    const double use = request_.gpus ? o.busy_replicas / o.most_replicas.real() : 0;
    return std::pair(std::max(use, 0.8), o.idle_ratio);
  });
  const Count replicas =
      min(max(whole_replicas(std::ceil(2 * offer.busy_replicas)), offer.least_replicas),
          offer.most_replicas);
  const Pool& pool = offer.pools[0];
  const Fleet fleet{&offer, &pool, replicas,
                    search_.tried(pool, replicas, {}, /*to_the_end=*/true)};
  if (fleet.trial.run.overloaded) {
    sizing_.reason = "no layout keeps up with the traffic";
  } else {
    sizing_.reason = "no layout is within the latency limits";
    sizing_.closest = point_of(fleet, fleet.trial, 1);
  }
}

void TrafficSearch::run() {
  const Count context = shortest_context_;
  if (const Count needed = offers_.longest().context_on(request_.engine_on(0));
      context && needed > context) {
    sizing_.reason = fmt::format("a request of {} tokens is past the model's context limit of {}",
                                 format_exact(needed), format_exact(context));
    return;
  }
  const std::vector<Fleet>& fleets = find_fleets();
  if (fleets.empty()) return explain_failure();

  struct Entry {
    const Fleet* fleet;
    Candidate candidate;
    std::vector<Candidate> sweep;
  };
  std::vector<Entry> entries;
  for (const Fleet& fleet : fleets) {
    if (fleet.cost() > search_.bound_on(*fleet.offer->line)) continue;
    Entry& entry = entries.emplace_back(Entry{&fleet, {}, {}});
    entry.candidate = candidate_of(fleet, entry.sweep);
    search_.progress().show(0.6 + 0.3 * Count(entries.size()).real() / Count(fleets.size()).real(),
                            "headroom");
  }
  std::ranges::stable_sort(entries, {}, [](const Entry& entry) {
    // In single precision, 3 x 0.1 costs the same as 0.3.
    return std::pair(static_cast<float>(entry.fleet->cost()), -merit(entry.candidate));
  });
  for (Entry& entry : entries) {
    const std::size_t device = entry.candidate.device;
    if (std::ranges::count(sizing_.candidates, device, &Candidate::device) == 0)
      sizing_.frontier.insert(sizing_.frontier.end(), entry.sweep.begin(), entry.sweep.end());
    sizing_.candidates.push_back(std::move(entry.candidate));
  }
  sizing_.feasible = true;
  add_confidence(*entries[0].fleet);
  add_doubts();
}

}  // namespace

void search_traffic(Sizing& sizing, std::span<const ModelVariant> variants) {
  SizeRequest& request = sizing.request;
  Trials trials(request, shortest_context(variants));
  const Traffic& traffic = trials.traffic();
  Requests& means = request.requests;
  means.prompt_tokens = max(Count::round(traffic.mean_prompt_tokens()), 1);
  means.output_tokens = max(Count::round(traffic.mean_output_tokens()), 1);
  means.prefix_tokens = request.scheduler.no_prefix_cache
                            ? 0
                            : min(request.traffic.prefix_tokens, means.prompt_tokens - 1);
  sizing.warnings.insert(sizing.warnings.end(), traffic.warnings.begin(), traffic.warnings.end());
  TrafficSearch(sizing, trials, variants).run();
}

}  // namespace ridgeline
