// What is worked out only for the candidates of a result: ranges, costs, reasons and commands.
#include <algorithm>
#include <array>
#include <cmath>

#include "ridgeline/serving/launch.hpp"
#include "ridgeline/serving/search.hpp"

namespace ridgeline {
namespace {

std::string bottleneck_of(const Pass& decode, const Latency& latency, double tokens_per_step) {
  const double weights_ms =
      decode.kernels_ms - decode.compute_ms - decode.cache_ms - decode.link_ms;
  const auto parts = std::to_array<std::pair<double, const char*>>(
      {{weights_ms, "reading weights"},
       {decode.compute_ms, "arithmetic"},
       {decode.cache_ms, "reading the KV cache"},
       {decode.link_ms, "communication between GPUs"},
       {latency.decode_ms - decode.kernels_ms, "the engine's overhead"},
       {tokens_per_step * latency.tpot_ms - latency.decode_ms,
        "waiting for other requests' prompts"}});
  return std::ranges::max(parts).second;
}

}  // namespace

// A board's efficiencies are fitted to vision models, and say little of an LLM's kernels.
bool LayoutSearch::is_calibrated() const {
  if (engine_.has_slots)
    return kernels_.device().llama_rates ||
           coefficients_.back_ends.contains(kernels_.device().name);
  return kernels_.is_calibrated() && kernels_.device().caveat.empty();
}

Range LayoutSearch::range_on(const Layout& layout, const char* quantity, double value,
                             double floor) const {
  const Device& device = kernels_.device();
  if (layout.split) {
    const Range error =
        error_of(coefficients_, device, contains(quantity, "ttft") ? "reading" : "writing",
                 is_unmeasured(offload_on(layout.pp)->machine(), *layout.split));
    return {std::max(value * error.low, std::min(floor, value)), value * error.high};
  }
  const bool unmeasured = !is_calibrated() || layout.pp > 1 || spans_domains(layout, system_) ||
                          (layout.stage_gpus() > 1 && device.link.is_pcie());
  // The errors go with the overheads: for a mixture of experts, those of simulated loads.
  const bool simulated =
      experts_of(graph_) && overheads_.overheads().expert_scale != 1 && !contains(quantity, "ttft");
  const Range error =
      error_of(coefficients_, device, simulated ? "experts_tpot" : quantity, unmeasured);
  return {std::max(value * error.low, std::min(floor, value)), value * error.high};
}

Range LayoutSearch::step_error(const Layout& layout) const {
  return range_on(layout, "tpot", 1, 0);
}

void LayoutSearch::add_ranges(Candidate& candidate) const {
  const Layout& layout = candidate.layout;
  const Latency& latency = candidate.latency;
  const Requests& requests = request_.requests;
  candidate.ttft_range =
      range_on(layout, ttft_quantity(requests.load), latency.ttft_ms, candidate.ttft_floor_ms);
  candidate.tpot_range = range_on(layout, "tpot", latency.tpot_ms, candidate.tpot_floor_ms);
  candidate.total_range =
      range_on(layout, "total", latency.total_ms,
               requests.total_ms(candidate.ttft_floor_ms, candidate.tpot_floor_ms));
  // Whole requests were measured by fewer sources, and are no surer than their later tokens.
  Range& total = candidate.total_range;
  total = {std::min(total.low, requests.total_ms(latency.ttft_ms, candidate.tpot_range.low)),
           std::max(total.high, requests.total_ms(latency.ttft_ms, candidate.tpot_range.high))};
}

void LayoutSearch::add_costs(Candidate& candidate) const {
  const std::optional<Served>& served = candidate.served;
  const double output_tokens =
      served ? served->output_tokens : request_.requests.output_tokens.real();
  candidate.requests_per_s = candidate.tokens_per_s / output_tokens;
  const PrefillPool prefill = candidate.prefill.value_or(PrefillPool());
  const auto over_pools = [&](const auto& of_one) {
    return of_one(device_) * candidate.layout.gpus().real() +
           of_one(prefill.device) * prefill.layout.gpus().real();
  };
  if (kernels_.device().tdp_w > 0)
    candidate.energy_j_per_token =
        over_pools([&](std::size_t d) { return request_.devices[d].tdp_w; }) /
        candidate.tokens_per_s;
  if (request_.prices_per_hour.empty()) return;
  const double per_hour = over_pools([&](std::size_t d) { return request_.prices_per_hour[d]; });
  const double charged =
      request_.output_token_price.value_or(0) * output_tokens +
      request_.prompt_token_price.value_or(0) * request_.requests.prompt_tokens.real();
  if (charged > 0) candidate.break_even_requests_per_s = per_hour / 3600 / (charged / 1e6);
  const auto per_million = [&](double requests_per_s) {
    return cost_of_a_million(per_hour, requests_per_s * output_tokens);
  };
  candidate.cost_per_hour = per_hour;
  candidate.full_load_cost_per_million_tokens = per_million(candidate.requests_per_s);
  candidate.cost_per_million_tokens = per_million(
      served ? served->requests_per_s : request_.requests_per_s.value_or(candidate.requests_per_s));
}

std::string LayoutSearch::limit_on_batch(const Candidate& candidate,
                                         const Latency& with_one_more) const {
  if (request_.batch) return "--batch-size";
  if (candidate.prefill &&
      candidate.batch < full_load(candidate.layout, request_.max_tpot_ms, Role::Decode).batch)
    return "the prefill workers";
  if (candidate.batch >= candidate.largest_batch) return "memory";
  if (with_one_more.tpot_ms > request_.max_tpot_ms.value_or(HUGE_VAL)) return "--max-tpot-ms";
  if (with_one_more.ttft_ms > request_.max_ttft_ms.value_or(HUGE_VAL)) return "--max-ttft-ms";
  if (candidate.batch >= largest_searched_batch(candidate.layout))
    return request_.requests.pooled ? "what one step takes"
                                    : "the most that the engine usually runs";
  return "throughput, which a larger one does not raise";
}

// A prefill worker runs as many prompts at once as fill a step.
Candidate LayoutSearch::reading_part(const Candidate& candidate, const Layout& layout,
                                     const MemoryModel& memory) const {
  Candidate pool{
      .device = device_,
      .layout = layout,
      .batch = layout.attention_dp * ceil_div(engine_.step_tokens, request_.requests.prompt_tokens),
      .largest_batch = memory.largest_batch(),
      .served = candidate.served};
  pool.memory = memory.at(pool.batch);
  if (pool.served) {
    pool.served->max_batch_tokens = pool.served->prefill_batch_tokens;
    pool.served->max_sequences = pool.served->prefill_sequences;
  }
  return pool;
}

void LayoutSearch::add_allocations(Candidate& candidate) const {
  const Machine& machine = offload_on(candidate.layout.pp)->machine();
  const std::vector<Allocation> held =
      memory_of(candidate.layout, candidate.served ? candidate.served->longest : request_.requests)
          .allocations(slots_of(candidate));
  for (std::size_t i = 0; i < machine.cards.size(); ++i)
    candidate.allocations.emplace_back(machine.cards[i].title, held[i]);
  if (machine.host) candidate.allocations.emplace_back(machine.host->title, held.back());
}

// A line that cannot start is not printed. A request passes through both pools, so they share a
// context.
void LayoutSearch::add_launch(Candidate& candidate, const LayoutSearch& reading) const {
  if (!candidate.served && (!candidate.fits || !is_within_context())) return;
  const Requests& requests = candidate.served ? candidate.served->longest : request_.requests;
  const MemoryModel memory = memory_of(candidate.layout, requests);
  if (candidate.layout.split) candidate.memory = memory.at(slots_of(candidate));
  const Count experts = experts_of(graph_);
  const LaunchedPool last{request_,
                          candidate,
                          engine_,
                          loading_,
                          memory,
                          experts,
                          candidate.prefill ? Role::Decode : Role::Both};
  Count context = context_limit(last);
  if (candidate.prefill && candidate.prefill->layout.dp) {
    const MemoryModel its_memory = reading.memory_of(candidate.prefill->layout, requests);
    const Candidate part = reading.reading_part(candidate, candidate.prefill->layout, its_memory);
    const LaunchedPool first{request_,   part,    reading.engine_, reading.loading_,
                             its_memory, experts, Role::Prefill};
    context = min(context, context_limit(first));
    add_pool(candidate.launch_plan, first, context);
  }
  add_pool(candidate.launch_plan, last, context);
  candidate.launch = launch_lines(candidate.launch_plan);
}

void LayoutSearch::add_details(Candidate& candidate, const LayoutSearch* reading) const {
  if (reading == nullptr) reading = this;
  const Layout& layout = candidate.layout;
  const Requests& requests = request_.requests;
  const MemoryModel memory = memory_of(layout, requests);
  candidate.model = graph_.info.name;
  candidate.types = types_of(graph_);
  candidate.memory = memory.at(candidate.batch);
  candidate.largest_batch = memory.largest_batch();
  candidate.longest_context = memory.longest_context();
  const Replica replica = replica_of(layout);
  const Server server = replica.under(engine_, candidate.prefill ? Role::Decode : Role::Both);
  const Pass decode = replica.decode(requests, candidate.batch);
  const Pass prefill = replica.prefill(requests, candidate.batch);
  candidate.ttft_floor_ms = prefill.floor_ms;
  if (const auto& pool = candidate.prefill)
    candidate.ttft_floor_ms =
        pool->layout.dp ? reading->replica_of(pool->layout).prompts(requests, 1).floor_ms : 0;
  candidate.tpot_floor_ms = requests.pooled ? 0 : decode.floor_ms / server.tokens_per_step;
  candidate.calibrated = is_calibrated();
  add_ranges(candidate);
  add_costs(candidate);
  if (layout.split) add_allocations(candidate);
  add_launch(candidate, *reading);
  candidate.bottleneck = requests.output_tokens == 1
                             ? "the prompts"
                             : bottleneck_of(decode, candidate.latency, server.tokens_per_step);
  const Count more = candidate.batch + 1;
  candidate.limited_by =
      candidate.served ? "the traffic"
                       : limit_on_batch(candidate, latency_of(replica.prefill(requests, more),
                                                              replica.decode(requests, more),
                                                              server, overheads_, requests, more));
}

// Drafts are cheap while a step waits for memory, and cost their share once it waits for
// arithmetic.
SpeculationGain LayoutSearch::speculation_gain(const Candidate& candidate) const {
  SizeRequest without = request_;
  without.extras.draft_tokens = 0;
  const LayoutSearch plain(graph_, without, device_);
  const Role role = candidate.prefill ? Role::Decode : Role::Both;
  const Layout& layout = candidate.layout;
  const auto gain_at = [&](Count batch) {
    return plain.full_load(layout, std::nullopt, role, batch).latency.tpot_ms /
           full_load(layout, std::nullopt, role, batch).latency.tpot_ms;
  };
  SpeculationGain found{gain_at(candidate.batch)};
  const Count most = min(candidate.largest_batch, plain.largest_searched_batch(layout));
  for (Count batch = 1, last = 0; last < most && !found.break_even_batch;
       last = std::exchange(batch, min(max(batch * 9 / 8, batch + 1), most))) {
    if (gain_at(batch) <= 1) found.break_even_batch = batch;
  }
  return found;
}

}  // namespace ridgeline
