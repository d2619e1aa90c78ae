// The flags are those of `vllm bench serve`, which can drive any server with OpenAI's API.
#include "ridgeline/serving/benchmark_command.hpp"

#include <algorithm>
#include <cmath>

#include "ridgeline/core/format.hpp"
#include "ridgeline/serving/launch.hpp"
#include "ridgeline/serving/trials.hpp"

namespace ridgeline {
namespace {

struct MeanAndDeviation {
  double mean = 0;
  double deviation = 0;
};

MeanAndDeviation moments_of(const std::vector<double>& values) {
  const auto count = static_cast<double>(values.size());
  MeanAndDeviation moments;
  for (const double value : values) moments.mean += value / count;
  double variance = 0;
  for (const double value : values) variance += std::pow(value - moments.mean, 2) / count;
  moments.deviation = std::sqrt(variance);
  return moments;
}

// The client draws lengths uniformly from `tokens` x (1 - ratio) to `tokens` x (1 + ratio).
struct ClientLengths {
  Count tokens;
  double ratio = 0;
};

ClientLengths client_lengths(const std::optional<TokenLengths>& asked, const Traffic& traffic,
                             std::int32_t TrafficItem::* length, Count shared) {
  double mean = 0;
  double half_width = 0;
  if (asked && asked->sigma == 0) {
    mean = asked->mean();
    half_width = (asked->high - asked->low).real() / 2;
  } else {
    std::vector<double> values;
    values.reserve(traffic.items.size());
    for (const TrafficItem& item : traffic.items) values.push_back(item.*length);
    const MeanAndDeviation moments = moments_of(values);
    mean = moments.mean;
    half_width = std::sqrt(3.0) * moments.deviation;
  }
  mean = std::max(mean - shared.real(), 1.0);
  return {Count::round(mean), std::min(std::round(100 * half_width / mean) / 100, 0.95)};
}

double burstiness_of_trace(const Traffic& traffic) {
  std::vector<double> gaps;
  for (std::size_t i = 1; i < traffic.items.size(); ++i)
    gaps.push_back(traffic.items[i].arrival_ms - traffic.items[i - 1].arrival_ms);
  const MeanAndDeviation moments = moments_of(gaps);
  return moments.deviation > 0 ? std::pow(moments.mean / moments.deviation, 2) : HUGE_VAL;
}

std::string client_load(const SizeRequest& request, const Traffic& traffic, Count replicas) {
  if (traffic.concurrency)
    return fmt::format("--max-concurrency {}", ceil_div(traffic.concurrency, replicas));
  if (traffic.requests_per_s == 0) return "--request-rate inf";
  double shape = traffic.is_trace ? burstiness_of_trace(traffic) : burstiness_of(request.traffic);
  if (request.scheduler.router == Router::RoundRobin) shape *= replicas.real();
  return fmt::format("--request-rate {:.4g} --burstiness {:.4g}",
                     traffic.requests_per_s / replicas.real(), std::min(shape, 1000.0));
}

}  // namespace

std::vector<std::string> benchmark_lines(const SizeRequest& request, const Traffic& traffic,
                                         const Candidate& candidate, bool serves_own_checkpoint) {
  // `fit` reads the results of plain generation on one worker.
  const Extras& extras = request.extras;
  if (candidate.prefill || extras.pooling || extras.draft_tokens || extras.adapters ||
      extras.images)
    return {};
  const TrafficRequest& asked = request.traffic;
  const bool chats = asked.turns > 1;
  const ClientLengths prompts = client_lengths(chats ? std::nullopt : asked.prompt_tokens, traffic,
                                               &TrafficItem::prompt_tokens, asked.prefix_tokens);
  const ClientLengths outputs =
      client_lengths(asked.output_tokens, traffic, &TrafficItem::output_tokens, 0);
  std::vector<std::string> lines{"# URL is the address of one replica."};
  const auto is_skewed = [](const std::optional<TokenLengths>& lengths) {
    return lengths && lengths->sigma > 0;
  };
  if (traffic.is_trace || chats || asked.prefixes > 1 || is_skewed(asked.prompt_tokens) ||
      is_skewed(asked.output_tokens))
    lines.emplace_back(
        "# This traffic only resembles yours, so fit its result and size again; do not compare "
        "p99s.");
  const std::string& model = request.checkpoint.model;
  // The client loads a tokenizer by this name, which a GGUF file does not give it.
  const bool named = serves_own_checkpoint && !model.empty() && !model.starts_with('-') &&
                     request.engine_on(candidate.device).loads.empty();
  if (!named) lines.emplace_back("# MODEL is a folder or Hub id that has the model's tokenizer.");
  const Count requests = traffic.concurrency || traffic.requests_per_s > 0
                             ? max(1000, 10 * candidate.batch)
                             : ceil_div(traffic.items.size(), candidate.layout.dp);
  append_command(
      lines, {"vllm bench serve --backend openai --base-url URL",
              "--model " + (named ? shell_quoted(model) : "MODEL"), "--dataset-name random",
              fmt::format("--random-input-len {}", prompts.tokens),
              fmt::format("--random-output-len {}", outputs.tokens),
              prompts.ratio == outputs.ratio
                  ? fmt::format("--random-range-ratio {:g}", prompts.ratio)
                  : fmt::format(R"(--random-range-ratio '{{"input": {:g}, "output": {:g}}}')",
                                prompts.ratio, outputs.ratio),
              asked.prefix_tokens ? fmt::format("--random-prefix-len {}", asked.prefix_tokens) : "",
              client_load(request, traffic, candidate.layout.dp),
              fmt::format("--num-prompts {}", requests), "--ignore-eos",
              "--percentile-metrics ttft,tpot,itl,e2el",
              "--save-result --save-detailed --result-filename result.json"});
  const Layout& layout = candidate.layout;
  const auto degree = [](const char* flag, Count value) {
    return value > 1 ? fmt::format("{} {}", flag, value) : "";
  };
  lines.push_back(
      fmt::format("# Then fit it{}, and size again on that GPU with --coefficients.",
                  request.checkpoint.stored ? ", with its --weight-dtype and --kv-dtype" : ""));
  append_command(
      lines, {"ridgeline fit result.json", "--model " + (named ? shell_quoted(model) : "MODEL"),
              "--device " + shell_quoted(request.devices[candidate.device].name),
              "--engine " + request.engine_on(candidate.device).name,
              fmt::format("--tp {}", layout.tp), degree("--pp", layout.pp),
              degree("--ep", layout.ep), degree("--attention-dp", layout.attention_dp),
              candidate.served
                  ? fmt::format("--max-batch-tokens {} --max-sequences {}",
                                candidate.served->max_batch_tokens, candidate.served->max_sequences)
                  : "",
              "-o coefficients.json"});
  return lines;
}

}  // namespace ridgeline
