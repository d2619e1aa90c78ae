// Z3 is run as a program, since Debian's and PyPI's libraries have different sonames.
#include <algorithm>
#include <chrono>
#include <map>
#include <ridgeline/core/format.hpp>
#include <ridgeline/core/process.hpp>
#include <ridgeline/research/research.hpp>

#include "axonn.hpp"

namespace ridgeline::axonn {
namespace {

using Terms = std::vector<std::string>;

std::string on(std::size_t layer, std::size_t device) {
  return fmt::format("x_{}_{}", layer, device);
}
std::string real(double value) { return fmt::format("{:.15f}", value); }
std::string sum(const Terms& terms) { return "(+ 0.0 0.0 " + join(terms, " ") + ")"; }
std::string when(const std::string& condition, double value) {
  return fmt::format("(ite {} {} 0.0)", condition, real(value));
}
std::string at_most(Count limit, const Terms& conditions) {
  return fmt::format("(assert ((_ at-most {}) false {}))\n", min(limit, conditions.size()),
                     join(conditions, " "));
}

// One conversation with Z3, within one allowance of time.
class Z3 {
 public:
  Z3(const std::string& program, double timeout_s)
      : process_({program, "-in", "-smt2"}), timeout_s_(timeout_s) {}

  void say(const std::string& text) { process_.write(text); }

  /// "sat", "unsat", or "unknown" once the time is up.
  std::string check() {
    if (left_s() <= 0) return "unknown";
    say(fmt::format("(set-option :timeout {:.0f})\n(check-sat)\n",
                    std::clamp(1000 * left_s(), 1.0, 4e9)));
    std::string answer = reply();
    if (answer == "sat" || answer == "unsat") return answer;
    if (answer.empty() || answer == "unknown" || contains(answer, "canceled")) return "unknown";
    throw Error("z3 answered: " + answer, "install Z3 4.8 or later");
  }

  std::optional<Assignment> assignment(const CostTable& table) {
    Terms names;
    for (std::size_t i = 0; i < table.layers.size(); ++i) {
      for (std::size_t d = 0; d < table.devices.size(); ++d) names.push_back(on(i, d));
    }
    say("(get-value (" + join(names, " ") + "))\n");
    const std::string values = reply();
    Assignment chosen;
    for (std::size_t i = 0, at = 0; i < names.size(); ++i) {
      at = values.find("(" + names[i] + " ", at);
      if (at == std::string::npos) return std::nullopt;
      const std::size_t layer = i / table.devices.size();
      const std::size_t device = i % table.devices.size();
      if (values.compare(at + names[i].size() + 2, 4, "true") != 0) continue;
      if (chosen.size() != layer || !table.layers[layer].costs[device]) return std::nullopt;
      chosen.push_back(static_cast<std::uint32_t>(device));
    }
    return chosen.size() == table.layers.size() ? std::optional(chosen) : std::nullopt;
  }

 private:
  double left_s() const {
    return timeout_s_ -
           std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

  // Empty if Z3 overruns its own time-out.
  std::string reply() {
    say("(echo \"end\")\n");
    std::string text;
    while (!stuck_) {
      const auto line = process_.read_line(std::max(left_s(), 0.0) + 2);
      if (line && (*line == "end" || *line == "\"end\"")) return text;
      if (process_.has_ended() && !line)
        throw Error(fmt::format("z3 {}: {}{}", process_.stop(), text, process_.errors()),
                    "install Z3 4.8 or later");
      stuck_ = !line;
      text += line.value_or("");
    }
    return "";
  }

  Process process_;
  double timeout_s_;
  bool stuck_ = false;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace

std::string formulate(const CostTable& costs, const Limits& limits) {
  const std::size_t devices = costs.devices.size();
  std::string text;
  Terms time;
  Terms energy;
  Terms moves;
  std::vector<Terms> starts(devices);
  std::map<std::string, Terms> memory;
  for (std::size_t i = 0; i < costs.layers.size(); ++i) {
    Terms choices;
    for (std::size_t d = 0; d < devices; ++d) {
      const auto& cost = costs.layers[i].costs[d];
      text += fmt::format("(declare-const {} Bool)\n", choices.emplace_back(on(i, d)));
      if (!cost) {
        text += fmt::format("(assert (not {}))\n", on(i, d));
        continue;
      }
      time.push_back(when(on(i, d), cost->time_ms));
      energy.push_back(when(on(i, d), cost->energy_mj));
      memory[costs.devices[d].memory_pool].push_back(when(on(i, d), cost->memory_bytes.real()));
      if (i == 0) starts[d].push_back(on(i, d));
      for (std::size_t from = 0; i > 0 && from < devices; ++from) {
        if (from == d) continue;
        starts[d].push_back(
            moves.emplace_back(fmt::format("(and {} {})", on(i - 1, from), on(i, d))));
        time.push_back(when(moves.back(),
                            costs.transition(from, d).time_ms(costs.layers[i - 1].output_bytes)));
        energy.push_back(when(
            moves.back(), costs.transition(from, d).energy_mj(costs.layers[i - 1].output_bytes)));
      }
    }
    text += fmt::format("(assert (or {}))\n", join(choices, " ")) + at_most(1, choices);
  }
  text += fmt::format("(define-fun time () Real {})\n(define-fun energy () Real {})\n", sum(time),
                      sum(energy));
  if (limits.energy_mj)
    text += fmt::format("(assert (<= energy {}))\n", real(with_rounding(*limits.energy_mj)));
  if (limits.latency_ms)
    text += fmt::format("(assert (<= time {}))\n", real(with_rounding(*limits.latency_ms)));
  if (limits.transitions) text += at_most(*limits.transitions, moves);
  for (std::size_t d = 0; d < devices; ++d) {
    const CostDevice& device = costs.devices[d];
    if (device.max_fragments) text += at_most(device.max_fragments, starts[d]);
    if (device.memory_bytes)
      text += fmt::format("(assert (<= {} {}))\n", sum(memory[device.memory_pool]),
                          real(device.memory_bytes->real()));
  }
  return text;
}

Solution solve_with_z3(const CostTable& costs, const Limits& limits, double timeout_s) {
  const std::string program = find_program("z3");
  if (program.empty())
    throw MissingRequirement("--solver z3 needs the program z3",
                             "run: pip install 'ridgeline[axonn]'");
  Z3 z3(program, timeout_s);
  z3.say(formulate(costs, limits));
  // Each plan becomes a bound for the next, so a time-out always has the best so far to show.
  const bool by_time = limits.objective == Objective::Time;
  for (std::optional<Assignment> best;;) {
    const std::string answer = z3.check();
    const auto better = answer == "sat" ? z3.assignment(costs) : std::nullopt;
    if (!better)
      return {.assignment = best, .proven = answer == "unsat", .timed_out = answer != "unsat"};
    best = better;
    const Evaluation cost = evaluate(costs, *best);
    const double value = by_time ? cost.time_ms : cost.energy_mj;
    z3.say(fmt::format("(assert (< (+ {} 0.000000000001) {}))\n", by_time ? "time" : "energy",
                       real(value * (1 - 1e-11))));
  }
}

}  // namespace ridgeline::axonn
