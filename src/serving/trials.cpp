#include "ridgeline/serving/trials.hpp"

#include <algorithm>
#include <cmath>

#include "ridgeline/core/interrupt.hpp"

namespace ridgeline {
namespace {

constexpr Count usual_trial_requests = 3000;  // Thirty lie beyond the p99.
constexpr double most_burstiness = 1e6;

Count scaled_clients(Count clients, double factor) {
  return max(Count::round(std::ceil(clients.real() * factor - 1e-9)), 1);
}

}  // namespace

double burstiness_of(const TrafficRequest& traffic) {
  if (traffic.arrivals == Arrivals::Constant) return most_burstiness;
  return traffic.burstiness.value_or(traffic.arrivals == Arrivals::Bursty ? 0.25 : 1);
}

Trials::Trials(const SizeRequest& request, Count context_limit)
    : request_(request),
      context_limit_(context_limit),
      traffic_(make_traffic(request.traffic, context_limit)) {
  std::vector<std::int32_t> own;
  own.reserve(traffic_.items.size());
  for (const TrafficItem& item : traffic_.items) {
    const std::int32_t shared =
        item.segment == no_segment ? 0 : traffic_.segments[item.segment].end;
    own.push_back(std::max(item.prompt_tokens - shared, 1));
  }
  std::ranges::sort(own);
  short_prompt_ = own.at(0);
  long_prompt_ = own[(own.size() - 1) * 98 / 100];
}

Trials::Trials(const SizeRequest& request, const Trials& other, double speed)
    : request_(request),
      context_limit_(other.context_limit_),
      traffic_(other.traffic_.faster(speed)),
      short_prompt_(other.short_prompt_),
      long_prompt_(other.long_prompt_) {}

// Which worker takes a request decides what it finds in the cache, and clients start in one burst.
bool Trials::runs_every_replica() const {
  const TrafficRequest& asked = request_.traffic;
  return traffic_.is_trace || asked.requests || asked.concurrency || asked.turns > 1 ||
         (asked.prefixes > 1 && request_.scheduler.router == Router::PrefixAware);
}

Traffic Trials::share_of(Count workers, Count replicas, Strain strain,
                         std::optional<Count> requests) const {
  if (traffic_.is_trace) return traffic_.faster(strain.load * strain.slowdown);
  const double share = workers.real() / replicas.real();
  TrafficRequest part = request_.traffic;
  part.requests = requests;
  if (part.concurrency) {
    part.concurrency = scaled_clients(*part.concurrency, strain.load);
    return make_traffic(part, context_limit_);
  }
  part.think_ms /= strain.slowdown;
  part.requests_per_s = traffic_.requests_per_s * share * strain.load * strain.slowdown;
  // In turn, a replica gets every Nth request, and a sum of N gamma gaps has N times the shape.
  if (workers < replicas && request_.scheduler.router == Router::RoundRobin &&
      part.arrivals != Arrivals::Constant) {
    part.burstiness = std::min(burstiness_of(part) / share, most_burstiness);
    part.arrivals = Arrivals::Bursty;
  }
  return make_traffic(part, context_limit_);
}

// A slower deployment is the same one on another clock: the traffic is faster, the limits tighter.
Trial Trials::judged(const Pool& pool, Count workers, const Traffic& traffic, double slowdown,
                     bool to_the_end) {
  Pool fleet = pool;
  fleet.workers = workers;
  std::optional<double> capacity;
  if (capacities_.contains(&pool) && has_capacity(fleet, traffic)) capacity = capacities_[&pool];
  if (!to_the_end && !traffic.is_trace &&
      traffic.requests_per_s > workers.real() * capacity.value_or(HUGE_VAL))
    return {{.overloaded = true, .most_running = pool.max_sequences}, workers, "capacity"};
  const auto tightened = [&](std::optional<double> ms) {
    return ms ? std::optional(*ms / slowdown) : std::nullopt;
  };
  const TailLimits limits{tightened(request_.tails.max_p99_ttft_ms),
                          tightened(request_.tails.max_p99_tpot_ms)};
  check_interrupt();
  Trial trial{
      simulate(fleet, traffic,
               {.limits = limits, .stop_when_broken = !to_the_end, .capacity_per_s = capacity}),
      workers, ""};
  const Simulation& run = trial.run;
  if (run.capacity_per_s) capacities_[&pool] = *run.capacity_per_s / workers.real();
  double worst = run.meets_limits ? 1 : 0;
  const auto check = [&](const char* flag, double ms, std::optional<double> limit) {
    if (!limit || ms * slowdown / *limit <= worst) return;
    worst = ms * slowdown / *limit;
    trial.broken = flag;
  };
  check("--max-p99-ttft-ms", run.ttft_ms.p99, request_.tails.max_p99_ttft_ms);
  check("--max-p99-tpot-ms", run.tpot_ms.p99, request_.tails.max_p99_tpot_ms);
  worst = std::max(worst, 1.0);
  check("--max-ttft-ms", run.ttft_ms.mean, request_.max_ttft_ms);
  check("--max-tpot-ms", run.tpot_ms.mean, request_.max_tpot_ms);
  if (!run.meets_limits && (trial.broken.empty() || run.overloaded)) trial.broken = "capacity";
  return trial;
}

Trial Trials::run(const Pool& pool, Count replicas, Strain strain, bool to_the_end) {
  const bool in_full = strain.in_full || runs_every_replica() || pool.prefill;
  // Replicas that take requests in turn are independent of each other.
  const Count workers =
      in_full ? replicas : min(replicas, pool.router == Router::RoundRobin ? 1 : 4);
  std::optional<Count> requests = in_full ? request_.traffic.requests : usual_trial_requests;
  for (;;) {
    Trial trial = judged(pool, workers, share_of(workers, replicas, strain, requests),
                         strain.slowdown, to_the_end);
    requests = longer_run(trial.run);
    if (!trial.broken.empty() || !requests || request_.traffic.requests) return trial;
  }
}

double Trials::idle_ratio(Pool pool) const {
  pool.workers = 1;
  const auto alone = [&](std::int32_t prompt, std::int32_t output) {
    return simulate(pool, Traffic{.items = {{.prompt_tokens = prompt, .output_tokens = output}}});
  };
  const auto ratio = [](double ms, std::optional<double> limit) { return limit ? ms / *limit : 0; };
  const Simulation quickest = alone(short_prompt_, traffic_.mean_output_tokens() > 1 ? 2 : 1);
  const Simulation slow = long_prompt_ == short_prompt_ ? quickest : alone(long_prompt_, 1);
  return std::max({ratio(slow.ttft_ms.mean, request_.tails.max_p99_ttft_ms),
                   ratio(quickest.ttft_ms.mean, request_.max_ttft_ms),
                   ratio(quickest.tpot_ms.mean, request_.tails.max_p99_tpot_ms),
                   ratio(quickest.tpot_ms.mean, request_.max_tpot_ms)});
}

}  // namespace ridgeline
