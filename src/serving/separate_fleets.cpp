#include "ridgeline/serving/separate_fleets.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <map>

namespace ridgeline {
namespace {

constexpr std::size_t simulated_proposals = 2;
constexpr Count most_pooled_gpus = 4096;
constexpr int most_changes = 12;
// Past this many times the cost of the best without them, separate pools are not simulated.
constexpr double dearest_simulated = 1.25;

Count change_of(Count workers) { return max(workers / 10, 1); }

}  // namespace

double SeparateFleets::listed_cost(const OfferLine& line) const {
  return std::min(line.least_cost, search_.bound_on(line));
}

// Each device's best is listed beside the pick, so its pools are tried too.
void SeparateFleets::add_each_lines_best(std::span<const Proposal> all) {
  std::map<const OfferLine*, std::size_t> tries;
  for (const Proposal& proposal : all) {
    const double bound = listed_cost(*proposal.decoding) / same_cost;
    if (proposal.reading != proposal.decoding || proposal.cost > bound ||
        ++tries[proposal.decoding] > simulated_proposals)
      continue;
    std::optional<Fleet> fleet = settle(proposal, bound);
    if (fleet && fleet->cost() <= bound) search_.add(std::move(*fleet));
  }
}

// The two pools may be on different devices, if one engine runs on both and prices compare them.
std::vector<SeparateFleets::Proposal> SeparateFleets::proposals(double bound) {
  std::vector<Proposal> all;
  for (OfferLine& decoding : offers_.lines()) {
    if (!may_separate(request_, decoding.search.engine())) continue;
    for (const OfferLine& reading : offers_.lines()) {
      const bool mixes = !request_.gpus && !request_.prices_per_hour.empty() &&
                         &reading.variant == &decoding.variant &&
                         &reading.search.engine() == &decoding.search.engine();
      if (&reading != &decoding && !mixes) continue;
      const double cheaper =
          std::min(request_.price_on(reading.device), request_.price_on(decoding.device));
      const double most = &reading == &decoding ? std::max(bound, listed_cost(decoding)) : bound;
      const PoolsSearch pools(reading.search, decoding.search,
                              request_.gpus.value_or(whole_replicas(2 * most / cheaper)));
      std::vector<Candidate> found = pools.for_load(traffic_.requests_per_s, traffic_.concurrency);
      if (request_.gpus) std::ranges::copy(pools.with(*request_.gpus), std::back_inserter(found));
      for (const Candidate& c : found) {
        if (c.gpus() <= request_.gpus.value_or(most_pooled_gpus))
          all.push_back({&reading, &decoding, c, pools.cost_of(c)});
      }
    }
  }
  // Of a given count, the best at full load is tried first, and then the least that would do.
  std::ranges::stable_sort(all, {}, &Proposal::cost);
  const auto fullest =
      std::ranges::max_element(all, {}, [](const Proposal& p) { return p.candidate.tokens_per_s; });
  if (request_.gpus && !all.empty()) std::rotate(all.begin(), fullest, fullest + 1);
  if (request_.gpus) all.resize(std::min(all.size(), simulated_proposals + 1));
  return all;
}

// Workers are added to the pool that holds requests up, and then taken from each while it holds.
std::optional<Fleet> SeparateFleets::settle(const Proposal& proposal, double bound) {
  const OfferLine& reading = *proposal.reading;
  OfferLine& decoding = *proposal.decoding;
  const Layout reader = proposal.candidate.prefill.value_or(PrefillPool()).layout;
  const Layout decoder = proposal.candidate.layout.times(1);
  const std::optional<Pool> decode = offers_.usual_pool(decoding, decoder, Role::Decode);
  std::optional<Pool> prefill =
      reader.dp ? offers_.usual_pool(reading, reader.times(1), Role::Prefill) : Pool();
  if (!decode || !prefill) return std::nullopt;
  CacheShapes caches(decoding.search.resident());
  const auto fleet_of = [&](Count readers, Count decoders) {
    Pool pool = *decode;
    pool.workers = decoders;
    if ((prefill->workers = readers))
      pool = joined(*prefill, pool,
                    caches.transfer({request_.devices[reading.device], reader},
                                    {request_.devices[decoding.device], decoder},
                                    reader.times(readers).gpus() + decoder.times(decoders).gpus(),
                                    request_.cluster));
    const Offer& offer = tried_.emplace_back(
        Offer{.line = &decoding,
              .layout = decoder,
              .price = request_.price_on(decoding.device) * decoder.gpus().real(),
              .pools = {std::move(pool)},
              .busy_replicas = decoders.real(),
              .prefill = PrefillPool{reading.device, reader.times(readers)},
              .reading = &reading,
              // GPUs of a given count cost the same when they are idle.
              .prefill_price =
                  request_.price_on(reading.device) *
                  (request_.gpus ? request_.gpus->real() - decoder.times(decoders).gpus().real()
                                 : reader.times(readers).gpus().real())});
    return Fleet{&offer, offer.pools.data(), decoders, {}};
  };
  const auto holds = [&](Fleet& fleet) {
    return (fleet.trial = search_.tried(*fleet.pool, fleet.replicas)).broken.empty();
  };

  const bool readers_move = !request_.pools.prefill_workers;
  const bool decoders_move = !request_.pools.decode_workers;
  const auto has_room = [&](Count readers, Count decoders) {
    return reader.times(readers).gpus() + decoder.times(decoders).gpus() <=
           request_.gpus.value_or(most_pooled_gpus);
  };
  Count readers = reader.dp;
  Count decoders = proposal.candidate.layout.dp;
  Fleet fleet = fleet_of(readers, decoders);
  for (int changes = 0; !holds(fleet); ++changes) {
    const Simulation& run = fleet.trial.run;
    const bool decoding_lags = contains(fleet.trial.broken, "tpot") || run.cache_was_full ||
                               run.most_running >= decode->max_sequences;
    if (changes == most_changes || !(decoding_lags ? decoders_move : readers_move))
      return std::nullopt;
    Count& workers = decoding_lags ? decoders : readers;
    workers += change_of(workers);
    fleet = fleet_of(readers, decoders);
    if (fleet.cost() > bound || !has_room(readers, decoders)) return std::nullopt;
  }
  // Of a given count, what is left over is shared out in the same ratio.
  const auto [least_readers, least_decoders] = std::pair(readers, decoders);
  while (request_.gpus) {
    const bool reads = readers_move && has_room(readers + 1, decoders);
    const bool decodes = decoders_move && has_room(readers, decoders + 1);
    if (!reads && !decodes) {
      if (readers == least_readers && decoders == least_decoders) return fleet;
      Fleet filled = fleet_of(readers, decoders);
      return holds(filled) ? filled : fleet;
    }
    (reads && (!decodes || readers * least_decoders <= decoders * least_readers) ? readers
                                                                                 : decoders) += 1;
  }
  int changes = 0;
  for (bool shrank = true; std::exchange(shrank, false);) {
    for (const auto& [workers, moves] :
         {std::pair(&readers, readers_move), {&decoders, decoders_move}}) {
      if (!moves || *workers == 1 || ++changes > 3 * most_changes) continue;
      const Count before = std::exchange(*workers, *workers - change_of(*workers));
      Fleet fewer = fleet_of(readers, decoders);
      if (holds(fewer)) {
        fleet = std::move(fewer);
        shrank = true;
      } else {
        *workers = before;
      }
    }
  }
  return fleet;
}

void SeparateFleets::run() {
  if (!traffic_.concurrency && traffic_.requests_per_s == 0 && !request_.gpus) return;
  const double together = search_.fleets().empty() ? HUGE_VAL : search_.fleets()[0].cost();
  const std::vector<Proposal> all = proposals(together);
  // Those of one count cost the same, so they are all listed, and their headroom ranks them.
  for (std::size_t i = 0; request_.gpus && i < all.size(); ++i) {
    std::optional<Fleet> fleet = settle(all[i], HUGE_VAL);
    const auto is_same = [&](const Fleet& other) {
      return fleet && other.offer->prefill == fleet->offer->prefill &&
             other.offer->layout == fleet->offer->layout &&
             other.offer->line == fleet->offer->line && other.replicas == fleet->replicas;
    };
    if (fleet && std::ranges::none_of(search_.fleets(), is_same)) search_.add(std::move(*fleet));
  }
  if (request_.gpus) return;
  std::optional<Fleet> best;
  for (const Proposal& proposal : std::span(all).first(std::min(all.size(), simulated_proposals))) {
    const double bound =
        std::min(dearest_simulated * together, best ? best->cost() / same_cost : HUGE_VAL);
    if (proposal.cost > bound) continue;
    if (std::optional<Fleet> fleet = settle(proposal, bound)) best = std::move(fleet);
  }
  const double cost = best ? best->cost() : all.empty() ? 0 : all[0].cost;
  const bool pays = best && cost * same_cost < together;
  if (request_.separation == Pools::Best && !all.empty() && (best || std::isfinite(together))) {
    sizing_.separation = {pays};
    // One that was not simulated has the closed form's cost, and one that failed has none.
    if (std::isfinite(together) && (best || cost > dearest_simulated * together))
      sizing_.separation->gain = together / cost;
  }
  if (pays) search_.add(std::move(*best));
  if (offers_.lines().size() == 1) return;
  add_each_lines_best(all);
  if (const auto& fleets = search_.fleets();
      sizing_.separation && !fleets.empty() && fleets[0].offer->prefill) {
    sizing_.separation = {true};
    if (std::isfinite(together)) sizing_.separation->gain = together / fleets[0].cost();
  }
}

}  // namespace ridgeline
