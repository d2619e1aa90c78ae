// Finds the fewest replicas of each offer that serve the traffic within its limits.
#pragma once

#include "ridgeline/core/log.hpp"
#include "ridgeline/serving/offers.hpp"

namespace ridgeline {

inline constexpr double dearest_listed = 4;    ///< Times the cost of the pick.
inline constexpr double same_cost = 1 + 1e-9;  ///< A factor within which costs count as equal.

/// Replicas of one offer under one set of scheduler limits, and how they did.
struct Fleet {
  const Offer* offer = nullptr;
  const Pool* pool = nullptr;
  Count replicas;
  Trial trial;

  double cost() const { return offer->price * replicas.real() + offer->prefill_price; }
};

class FleetSearch {
 public:
  /// It refers to its arguments, and adds its rejections and its count of trials to the sizing.
  FleetSearch(Sizing& sizing, Trials& trials, Offers& offers)
      : sizing_(sizing), request_(sizing.request), trials_(trials), offers_(offers) {}

  /// Lists nothing that costs as much as what it has found, which spares most trials.
  void want_only_the_cheapest() { only_cheapest_ = true; }
  /// Tries every layout that could be listed.
  void run();
  void add(Fleet fleet);
  /// By rising cost.
  const std::vector<Fleet>& fleets() const { return fleets_; }
  /// The most that a fleet of this line may cost and still be listed.
  double bound_on(const OfferLine& line) const;

  /// Under the first of the offer's scheduler limits that keeps the request's limits, if any does.
  std::optional<Fleet> within_limits(const Offer& offer, Count replicas, Strain strain = {});
  /// `Trials::run`, counted and shown as progress.
  Trial tried(const Pool& pool, Count replicas, Strain strain = {}, bool to_the_end = false);
  ProgressBar& progress() { return bar_; }

 private:
  void consider(OfferLine& line, const Layout& layout);
  std::optional<Fleet> fewest(const Offer& offer, Count most);
  bool is_close_call(const Fleet& fleet) const;

  Sizing& sizing_;
  const SizeRequest& request_;
  Trials& trials_;
  Offers& offers_;
  std::vector<Fleet> fleets_;
  bool only_cheapest_ = false;
  ProgressBar bar_;
};

}  // namespace ridgeline
