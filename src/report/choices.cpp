#include "ridgeline/report/choices.hpp"

#include <algorithm>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/units.hpp"

namespace ridgeline {
namespace {

using ChoiceGroup = std::span<const Choice>;

std::vector<ChoiceGroup> groups_of(const Sizing& sizing) {
  std::vector<ChoiceGroup> groups;
  for (auto begin = sizing.choices.begin(); begin != sizing.choices.end();) {
    const auto end = std::find_if(begin, sizing.choices.end(),
                                  [&](const Choice& c) { return c.rank != begin->rank; });
    groups.emplace_back(std::exchange(begin, end), end);
  }
  return groups;
}

// Or else the smallest.
const Choice& pick_of(ChoiceGroup group) {
  const auto pick = std::ranges::find(group, true, &Choice::recommended);
  return pick == group.end() ? group.back() : *pick;
}

std::string machine_title(const Sizing& sizing, const Choice& choice) {
  const Count cards = sizing.request.gpus.value_or(1);
  return (cards > 1 ? fmt::format("{} x ", cards) : "") +
         sizing.request.devices[choice.device].title;
}

std::string where_it_fits(const Choice& choice) {
  if (!choice.candidate) return "no";
  const Split& split = *choice.candidate->layout.split;
  if (!split.uses_host() || split.card_layers.empty()) return "yes";
  if (!split.host_expert_layers) return "CPU: " + plural(split.host_layers, "layer");
  if (!split.host_layers) return "CPU: experts of " + plural(split.host_expert_layers, "layer");
  return fmt::format("CPU: {}, experts of {} more", plural(split.host_layers, "layer"),
                     split.host_expert_layers - min(split.host_expert_layers, split.host_layers));
}

std::vector<Column> choice_columns(std::vector<Column> first) {
  first.insert(first.end(), {{"Quantisation"},
                             {"Size", true},
                             {"Fits"},
                             {"Longest context", true},
                             {"Reads", true},
                             {"Writes", true},
                             {"When full", true}});
  return first;
}

std::vector<std::string> choice_cells(std::vector<std::string> first, const Choice& c,
                                      bool marked) {
  const auto speed = [&](double value) { return c.candidate ? format_number(value) : "-"; };
  first.insert(first.end(), {c.quantization + (marked && c.recommended ? " *" : ""),
                             format_bytes(c.weight_bytes), where_it_fits(c),
                             c.longest_context ? format_exact(c.longest_context) : "-",
                             speed(c.prompt_tokens_per_s), speed(c.output_tokens_per_s),
                             speed(c.full_output_tokens_per_s)});
  return first;
}

std::string reason_for(const Sizing& sizing, const Choice& pick, ChoiceGroup group) {
  const std::string pace = format_number(sizing.comfortable_tokens_per_s);
  if (pick.verdict == Verdict::Slow)
    return fmt::format(
        "None writes {} tokens a second here, so a smaller model may serve you better.", pace);
  if (group.size() == 1) return "";
  if (pick.is_given) return "It is the file that you gave, and it runs well enough.";
  const auto fits_with_4_bits = [](const Choice& c) {
    return c.bits_per_weight >= 4 && c.candidate;
  };
  const Machine machine = machine_of(sizing.request.devices[pick.device]);
  if (pick.verdict == Verdict::Coarse && !machine.host && !machine.is_unified() &&
      std::ranges::none_of(group, fits_with_4_bits))
    return "No mix of 4 bits or more fits on the card alone, and fewer bits give worse answers. "
           "Name its host too, as in +ddr5-32gb, so that layers can go there.";
  if (pick.verdict == Verdict::Coarse)
    return fmt::format(
        "Only mixes of under 4 bits write {} tokens a second here, and their answers are worse.",
        pace);
  if (pick.verdict == Verdict::Offloaded)
    return "No mix of 4 bits or more fits without the CPU, and each further bit slows that down.";
  return fmt::format(
      "It has the most bits, up to 8, of those that need no offload and write {} tokens a second.",
      pace);
}

Section plain_verdict(const Sizing& sizing, ChoiceGroup group) {
  const Choice& pick = pick_of(group);
  const std::string machine = machine_title(sizing, pick);
  Section section{.title = fmt::format("{} on {}: {}", pick.model, machine, sizing.reason)};
  for (const std::string& remedy : sizing.remedies)
    section.lines.push_back("It would work with " + remedy + ".");
  if (const std::optional<Candidate>& best = pick.candidate) {
    const auto speed_at = [&](double ms) {
      return format_number(pick.output_tokens_per_s * best->latency.tpot_ms / ms);
    };
    section.title = fmt::format("Run {} in {} on {}", pick.model, pick.quantization, machine);
    section.lines = {
        fmt::format("It writes about {} tokens a second ({} to {}){} and reads {}, with room for "
                    "{} tokens{}.",
                    format_number(pick.output_tokens_per_s), speed_at(best->tpot_range.high),
                    speed_at(best->tpot_range.low),
                    best->batch > 1 ? fmt::format(" for each of {} users", best->batch) : "",
                    format_number(pick.prompt_tokens_per_s), format_exact(pick.context_tokens),
                    best->batch > 1 ? " each" : ""),
        reason_for(sizing, pick, group)};
    std::erase(section.lines, "");
  }
  section.lines.insert(section.lines.end(), sizing.notes.begin(), sizing.notes.end());
  return section;
}

Section ranking_section(const Sizing& sizing, const std::vector<ChoiceGroup>& groups) {
  const bool names_devices = sizing.request.devices.size() > 1;
  Section table{.title = "Ranking",
                .lines = {"The largest of those that run well comes first. Size stands in for "
                          "quality, which is not known here."},
                .columns = choice_columns({{names_devices ? "Model and device" : "Model"}})};
  for (const ChoiceGroup group : groups) {
    const Choice& pick = pick_of(group);
    table.rows.push_back(choice_cells(
        {pick.model + (names_devices ? ", " + sizing.request.devices[pick.device].name : "")}, pick,
        false));
  }
  return table;
}

Section group_section(const Sizing& sizing, ChoiceGroup group, bool is_titled) {
  Section table{
      .title =
          is_titled ? fmt::format("{} on {}", group[0].model, machine_title(sizing, group[0])) : "",
      .lines = {fmt::format(
          "Speeds are tokens a second, with llama.cpp. \"When full\" is writing at "
          "the end of {} tokens of context.",
          format_exact(group[0].context_tokens))},
      .columns = choice_columns({})};
  for (const Choice& choice : group) table.rows.push_back(choice_cells({}, choice, true));
  return table;
}

Section exact_choices(const Sizing& sizing) {
  Section table{.columns = {{"model"}, {"device"}, {"quantization"}, {"split"}}};
  for (const auto name :
       split("rank weight_bytes fits recommended context_tokens max_context_tokens "
             "prompt_tokens_per_s output_tokens_per_s full_output_tokens_per_s",
             ' '))
    table.columns.push_back({std::string(name), true});
  const auto text = [](const auto& value) { return fmt::format("{}", value); };
  for (const Choice& c : sizing.choices) {
    const auto speed = [&](double value) { return c.candidate ? text(value) : ""; };
    table.rows.push_back({c.model, sizing.request.devices[c.device].name, c.quantization,
                          c.candidate ? describe(c.candidate->layout) : "", text(c.rank),
                          text(c.weight_bytes), text(c.candidate.has_value()), text(c.recommended),
                          text(c.context_tokens), text(c.longest_context),
                          speed(c.prompt_tokens_per_s), speed(c.output_tokens_per_s),
                          speed(c.full_output_tokens_per_s)});
  }
  return table;
}

}  // namespace

Section allocations_section(const Candidate& candidate) {
  Section table{.title = "Memory",
                .columns = {{"Device"},
                            {"Weights", true},
                            {"Cache", true},
                            {"Compute", true},
                            {"Reserve", true},
                            {"Total", true},
                            {"Of", true}}};
  for (const auto& [title, held] : candidate.allocations) {
    table.rows.push_back({title, format_bytes(held.weight_bytes), format_bytes(held.cache_bytes),
                          format_bytes(held.compute_bytes), format_bytes(held.reserve_bytes),
                          format_bytes(held.total_bytes()), format_bytes(held.usable_bytes)});
  }
  return table;
}

std::string render_choices(const Sizing& sizing, OutputFormat format, bool colour) {
  if (format == OutputFormat::Csv) return to_csv(exact_choices(sizing));
  const bool brief = format == OutputFormat::Table;
  const std::vector<ChoiceGroup> groups = groups_of(sizing);
  Document document{plain_verdict(sizing, groups[0])};
  if (groups.size() > 1) document.push_back(ranking_section(sizing, groups));
  for (const ChoiceGroup group : std::span(groups).first(brief ? 1 : groups.size()))
    document.push_back(group_section(sizing, group, groups.size() > 1));
  if (sizing.feasible) {
    document.push_back(allocations_section(sizing.candidates[0]));
    document.push_back({.title = "Launch", .lines = sizing.candidates[0].launch, .verbatim = true});
  }
  if (!brief) document.push_back({.title = "Warnings", .lines = sizing.warnings});
  return render(without_empty_sections(std::move(document)), format, colour);
}

}  // namespace ridgeline
