#include "ridgeline/serving/fleets.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/units.hpp"

namespace ridgeline {
namespace {

// Rounding to graphs and tiles may make a lone request a little slower than one in a batch.
constexpr double hopeless_idle_ratio = 1.1;

}  // namespace

Trial FleetSearch::tried(const Pool& pool, Count replicas, Strain strain, bool to_the_end) {
  sizing_.evaluated += 1;
  // A search that ends at once shows nothing.
  if (sizing_.evaluated > 8) bar_.show(-1, fmt::format("simulation {}", sizing_.evaluated));
  return trials_.run(pool, replicas, strain, to_the_end);
}

std::optional<Fleet> FleetSearch::within_limits(const Offer& offer, Count replicas, Strain strain) {
  if (offer.idle_ratio * strain.slowdown > hopeless_idle_ratio) return std::nullopt;
  const Pool& usual = offer.pools[0];
  Count most_running;
  for (const Pool& pool : offer.pools) {
    // A cap that neither run reaches changes nothing.
    if (&pool != &usual && pool.max_batch_tokens == usual.max_batch_tokens &&
        most_running < min(pool.max_sequences, usual.max_sequences))
      continue;
    Trial trial = tried(pool, replicas, strain);
    if (trial.broken.empty()) return Fleet{&offer, &pool, replicas, std::move(trial)};
    if (&pool == &usual) most_running = trial.run.most_running;
  }
  return std::nullopt;
}

bool FleetSearch::is_close_call(const Fleet& fleet) const {
  const Simulation& run = fleet.trial.run;
  const auto nears = [](double ms, double high_ms, std::optional<double> limit) {
    return ms + 4 * (high_ms - ms) > limit.value_or(HUGE_VAL);
  };
  constexpr Count most_requests = 100'000;
  return !trials_.runs_every_replica() &&
         run.settling_requests * fleet.replicas <= most_requests * fleet.trial.workers &&
         (run.cache_was_full ||
          nears(run.ttft_ms.p99, run.ttft_p99_range_ms.second, request_.tails.max_p99_ttft_ms) ||
          nears(run.tpot_ms.p99, run.tpot_p99_range_ms.second, request_.tails.max_p99_tpot_ms));
}

// More replicas are taken to do no worse.
std::optional<Fleet> FleetSearch::fewest(const Offer& offer, Count most) {
  if (most < offer.least_replicas) return std::nullopt;
  Count too_few = offer.least_replicas - 1;
  Count next = max(whole_replicas(std::ceil(1.2 * offer.busy_replicas)), offer.least_replicas);
  std::optional<Fleet> fleet;
  while (!fleet) {
    if (too_few == most) return std::nullopt;
    // Near the bound, one trial at it can rule out all below.
    if (2 * next > most) next = most;
    fleet = within_limits(offer, next);
    if (!fleet) too_few = std::exchange(next, 2 * next);
  }
  while (fleet->replicas - too_few > max(fleet->replicas / 200, 1)) {
    const Count middle = (too_few + fleet->replicas + 1) / 2;
    if (std::optional<Fleet> fewer = within_limits(offer, middle)) {
      fleet = std::move(fewer);
    } else {
      too_few = middle;
    }
  }
  // Near a limit the sample decides, so the answer has to hold on the one that `simulate` takes.
  if (!is_close_call(*fleet)) return fleet;
  for (Count replicas = fleet->replicas; replicas <= most; replicas += max(replicas / 50, 1)) {
    fleet = within_limits(offer, replicas, {.in_full = true});
    if (fleet) break;
  }
  return fleet;
}

// What is listed is the cheapest of each line, and the runner-up of all.
double FleetSearch::bound_on(const OfferLine& line) const {
  if (only_cheapest_ && !fleets_.empty()) return fleets_[0].cost() / same_cost;
  if (fleets_.empty()) return HUGE_VAL;
  const double runner_up = fleets_.size() > 1 ? fleets_[1].cost() : HUGE_VAL;
  return same_cost *
         std::min(std::max(line.least_cost, runner_up), dearest_listed * fleets_[0].cost());
}

void FleetSearch::consider(OfferLine& line, const Layout& layout) {
  if (!request_.pp && !is_advised(layout, line.search.system())) return;
  const double price = layout.gpus().real() * request_.price_on(line.device);
  double bound = bound_on(line);
  // The time of a pipeline rests on assumed figures, so it has to be cheaper.
  if (layout.pp > 1 && !request_.pp) bound = std::min(bound, line.least_cost / same_cost);
  if (price > bound) return;
  const Offer* offer = offers_.add(line, layout, price);
  if (offer == nullptr) return;
  const Count affordable = whole_replicas(std::floor(bound / price));
  std::optional<Fleet> fleet = fewest(*offer, min(offer->most_replicas, affordable));
  if (!fleet) {
    sizing_.rejected.push_back(
        {line.device, layout,
         offer->idle_ratio > hopeless_idle_ratio
             ? fmt::format("even a lone request takes {:.1f} times a limit", offer->idle_ratio)
         : affordable < offer->most_replicas
             ? "the replicas that it needs cost more than the candidates"
             : fmt::format("with {}, it is not within the limits",
                           plural(offer->most_replicas, "replica"))});
    return;
  }
  add(std::move(*fleet));
}

void FleetSearch::add(Fleet fleet) {
  OfferLine& line = *fleet.offer->line;
  // Pools on two kinds of GPU stand for neither.
  if (fleet.offer->reading == nullptr || fleet.offer->reading == &line)
    line.least_cost = std::min(line.least_cost, fleet.cost());
  const auto place = std::ranges::upper_bound(fleets_, fleet.cost(), {}, &Fleet::cost);
  fleets_.insert(place, std::move(fleet));
}

void FleetSearch::run() {
  const std::vector<Count> sizes = offers_.replica_sizes();
  for (const Count gpus : sizes) {
    for (OfferLine& line : offers_.lines()) {
      std::vector<Layout> layouts = line.search.layouts_of(gpus);
      std::ranges::stable_sort(layouts, {}, &Layout::pp);
      for (const Layout& layout : layouts) {
        if (layout.dp > 1) continue;
        for (const Layout& split : line.search.splits_of(layout, offers_.longest()))
          consider(line, split);
      }
    }
    if (sizing_.evaluated > 8)
      bar_.show(0.6 * std::log2(2 * gpus.real()) / std::log2(2 * sizes.back().real()), "layouts");
  }
}

}  // namespace ridgeline
