// Separate pools for some traffic: the closed form proposes them, and simulations settle their
// sizes.
#pragma once

#include <deque>

#include "ridgeline/serving/fleets.hpp"
#include "ridgeline/serving/pools.hpp"

namespace ridgeline {

class SeparateFleets {
 public:
  /// It refers to its arguments, and the fleets that it finds refer to it.
  SeparateFleets(Sizing& sizing, const Traffic& traffic, Offers& offers, FleetSearch& search)
      : sizing_(sizing),
        request_(sizing.request),
        traffic_(traffic),
        offers_(offers),
        search_(search) {}

  /// Compares the best with what the search has found, and adds it to that if it is better.
  /// Likewise for each device and precision.
  void run();

 private:
  struct Proposal {
    const OfferLine* reading;
    OfferLine* decoding;
    Candidate candidate;
    double cost;
  };

  std::vector<Proposal> proposals(double bound);
  /// What pools of this line have to beat to be listed.
  double listed_cost(const OfferLine& line) const;
  void add_each_lines_best(std::span<const Proposal> all);
  std::optional<Fleet> settle(const Proposal& proposal, double bound);

  Sizing& sizing_;
  const SizeRequest& request_;
  const Traffic& traffic_;
  Offers& offers_;
  FleetSearch& search_;
  std::deque<Offer> tried_;
};

}  // namespace ridgeline
