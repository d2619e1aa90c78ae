// Tries deployments on a request's traffic, against its limits.
#pragma once

#include <map>
#include <string>

#include "ridgeline/serving/size.hpp"

namespace ridgeline {

/// How a trial departs from the request.
struct Strain {
  double load = 1;       ///< A factor on the rate, or on the clients.
  double slowdown = 1;   ///< A factor on every time that the deployment takes.
  bool in_full = false;  ///< On all replicas, with the very traffic that `simulate` would make.
};

struct Trial {
  Simulation run;
  Count workers;       ///< Those of the replicas that were simulated.
  std::string broken;  ///< The flag of a limit that it breaks, or "capacity". Empty if none.
};

/// Where it can, one replica or a few get their share of the traffic, for long enough to settle.
/// Otherwise all of them run what `simulate` would.
class Trials {
 public:
  /// It refers to the request.
  Trials(const SizeRequest& request, Count context_limit);
  /// For a request like the other's at `speed` times its rate. A trace is not read again.
  Trials(const SizeRequest& request, const Trials& other, double speed);

  const Traffic& traffic() const { return traffic_; }
  bool runs_every_replica() const;

  /// Unless `to_the_end`, a run stops once it has broken a limit on a tail. What it learns of the
  /// pool is kept by its address.
  Trial run(const Pool& pool, Count replicas, Strain strain = {}, bool to_the_end = false);

  /// The largest ratio of a latency to its limit, for requests that have a worker to themselves.
  /// Above 1, no number of replicas is within the limits.
  double idle_ratio(Pool pool) const;

 private:
  Traffic share_of(Count workers, Count replicas, Strain strain,
                   std::optional<Count> requests) const;
  Trial judged(const Pool& pool, Count workers, const Traffic& traffic, double slowdown,
               bool to_the_end);

  const SizeRequest& request_;
  Count context_limit_;
  Traffic traffic_;
  std::map<const Pool*, double> capacities_;  // Of one worker.
  // Of the tokens that no prefix cache can save: the least, and the 98th percentile.
  std::int32_t short_prompt_ = 1;
  std::int32_t long_prompt_ = 1;
};

/// The shape of the gamma distribution of the gaps between requests; 1 is Poisson.
double burstiness_of(const TrafficRequest& traffic);

}  // namespace ridgeline
