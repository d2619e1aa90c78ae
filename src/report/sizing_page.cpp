#include "ridgeline/report/sizing_page.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/report/simulation.hpp"
#include "ridgeline/report/sizing_words.hpp"
#include "ridgeline/serving/search.hpp"

namespace ridgeline {
namespace {

constexpr std::size_t most_named_layouts = 4;

std::string lengths_text(const std::optional<TokenLengths>& lengths, Count fixed) {
  if (!lengths || lengths->is_fixed()) return format_exact(lengths ? lengths->low : fixed);
  return lengths->sigma > 0
             ? fmt::format("{} on average ({})", format_number(lengths->mean()), describe(*lengths))
             : fmt::format("{} to {}", format_exact(lengths->low), format_exact(lengths->high));
}

std::string load_text(const SizeRequest& request) {
  const TrafficRequest& traffic = request.traffic;
  if (!traffic.trace.empty())
    return fmt::format(
        "the requests of {}{}", traffic.trace,
        traffic.rate_factor ? fmt::format(", {:g} times as fast", *traffic.rate_factor) : "");
  if (traffic.concurrency)
    return plural(*traffic.concurrency, "client") + ", each sending again when it is answered";
  const auto rate = traffic.requests_per_s ? traffic.requests_per_s : request.requests_per_s;
  if (!rate) return "full load: as many requests at a time as the limits and the memory allow";
  return fmt::format("{:g} requests a second{}", *rate,
                     !request.is_simulated()                  ? ""
                     : traffic.arrivals == Arrivals::Constant ? ", evenly spaced"
                     : traffic.arrivals == Arrivals::Bursty   ? ", in bursts"
                                                              : ", at random times");
}

std::string limits_text(const SizeRequest& request) {
  std::vector<std::string> limits;
  const auto add = [&](std::optional<double> ms, const char* what, const char* of_which) {
    if (ms) limits.push_back(fmt::format("{} within {} {}", what, format_time(*ms), of_which));
  };
  const char* first = request.requests.pooled ? "the answer" : "the first token";
  add(request.tails.max_p99_ttft_ms, first, "for 99 in 100 requests");
  add(request.max_ttft_ms, first, "on average");
  add(request.tails.max_p99_tpot_ms, "each later token", "for 99 in 100 requests");
  add(request.max_tpot_ms, "each later token", "on average");
  return limits.empty() ? "none on latency" : join(limits, "; ");
}

std::string range_text(const std::string& low, const std::string& high) {
  return low == high ? low : low + (contains(low + high, " and ") ? ", up to " : " to ") + high;
}

std::string types_text(const ServedTypes& types) {
  return fmt::format("weights in {}{}",
                     types.weights.empty() ? types.activations : join(types.weights, " and "),
                     types.cache.empty() ? "" : ", and the cache in " + types.cache);
}

// With traffic, an error in the time model changes how many GPUs it takes.
void add_fleet_rows(Section& table, const Sizing& sizing) {
  const Candidate& pick = sizing.candidates[0];
  const auto& confidence = sizing.confidence;
  const Candidate& fast = confidence && confidence->cheaper ? *confidence->cheaper : pick;
  const Candidate& slow = confidence && confidence->dearer ? *confidence->dearer : pick;
  const auto add = [&](const char* name, const auto& text_of) {
    const bool is_open = confidence && !confidence->pick_holds && !confidence->dearer;
    table.rows.push_back({name, text_of(pick),
                          !confidence ? ""
                          : is_open   ? text_of(fast) + " to more than " + text_of(pick)
                                      : range_text(text_of(fast), text_of(slow)),
                          ""});
  };
  const bool is_one_kind =
      std::ranges::all_of(std::array{&pick, &fast, &slow}, [&](const Candidate* c) {
        return c->device == pick.device && (!c->prefill || c->prefill->device == pick.device);
      });
  add("GPUs", [&](const Candidate& c) {
    return is_one_kind ? format_exact(c.gpus()) : gpus_text(sizing, c);
  });
  if (!pick.cost_per_hour) return;
  add("Cost of an hour", hourly_cost);
  add("Cost of a month (730 hours)", monthly_cost);
}

// The tests are in the order in which the search ranks.
std::string why_it_lost(const Sizing& sizing, const Candidate& c) {
  const SizeRequest& request = sizing.request;
  const Candidate& pick = sizing.candidates[0];
  if (!c.fits) return "it does not fit in memory";
  if (!c.meets_limits) return "it misses a limit";
  if (&c == &pick) return "the pick";
  if (!c.served && !is_advised(c.layout, request.cluster.on(request.devices[c.device])))
    return "it has more pipeline stages than are advised";
  const bool priced = !request.prices_per_hour.empty();
  const auto more = [](double value, double base) {
    return fmt::format("{:.{}f}%", 100 * (value / base - 1), value / base < 1.01 ? 2 : 0);
  };
  const bool serves_a_load = c.served || request.requests_per_s;
  if (serves_a_load && outlay_of(c) > 1.000001 * outlay_of(pick))
    return priced ? fmt::format("it costs {} more", more(outlay_of(c), outlay_of(pick)))
                  : fmt::format("it needs {}", plural(c.gpus() - pick.gpus(), "more GPU"));
  const double cost = cost_of_a_million(outlay_of(c), c.tokens_per_s);
  const double least = cost_of_a_million(outlay_of(pick), pick.tokens_per_s);
  if (cost > least) {
    if (serves_a_load) return "it costs the same, and has less room for more traffic";
    return fmt::format("a {} {} {} more{}", request.requests.pooled ? "request" : "token",
                       priced ? "costs" : "takes", more(cost, least), priced ? "" : " GPU time");
  }
  if (!c.served && request.gpus && c.gpus() < pick.gpus())
    return fmt::format("it leaves {} idle", plural(*request.gpus - c.gpus(), "GPU"));
  return c.layout.pp > pick.layout.pp
             ? "its gain is too small for a pipeline, whose times no measurement backs"
             : "it is no better";
}

}  // namespace

Section question_section(const Sizing& sizing) {
  const SizeRequest& request = sizing.request;
  const TrafficRequest& traffic = request.traffic;
  Section table{.title = "The question", .columns = {{""}, {""}}};
  std::vector<std::string> models{sizing.model.name};
  for (const Candidate& c : sizing.candidates) models.push_back(c.model);
  remove_repeats(models);
  table.rows = {{"Model", join(models, " or ")}, {"Traffic", load_text(request)}};
  if (traffic.trace.empty()) {
    table.rows.push_back(
        {"Prompt tokens", lengths_text(traffic.prompt_tokens, request.requests.prompt_tokens)});
    if (!request.requests.pooled)
      table.rows.push_back(
          {"Output tokens", lengths_text(traffic.output_tokens, request.requests.output_tokens)});
  }
  if (traffic.prefix_tokens)
    table.rows.push_back({"Shared prefix", plural(traffic.prefix_tokens, "token")});
  if (traffic.turns > 1) table.rows.push_back({"Turns of a chat", format_exact(traffic.turns)});
  if (request.requests.load == Load::Static)
    table.rows.push_back({"Batches", "static: the requests of one start and end together"});
  for (std::string& line : extras_lines(request.extras))
    table.rows.push_back({"Assumed", std::move(line)});
  table.rows.push_back({"Limits", limits_text(request)});
  std::vector<std::string> offers;
  for (std::size_t d = 0; d < request.devices.size(); ++d) {
    offers.push_back(
        fmt::format("{}{} with {}{}", request.gpus ? fmt::format("{} x ", *request.gpus) : "",
                    request.devices[d].title, request.engine_on(d).name,
                    request.prices_per_hour.empty()
                        ? ""
                        : fmt::format(", at {:g} an hour each", request.prices_per_hour[d])));
  }
  table.rows.push_back({request.gpus ? "GPUs, as given" : "GPUs", join(offers, "; ")});
  if (request.prices_per_hour.empty())
    table.rows.push_back(
        {"Prices", "none given, so GPUs are counted; --price-per-hour adds costs"});
  return table;
}

std::string summary_line(const Sizing& sizing) {
  const Candidate& pick = sizing.candidates.at(0);
  const SizeRequest& request = sizing.request;
  const bool may_miss = sizing.confidence
                            ? !sizing.confidence->pick_holds
                            : pick.ttft_range.high > request.max_ttft_ms.value_or(HUGE_VAL) ||
                                  pick.tpot_range.high > request.max_tpot_ms.value_or(HUGE_VAL);
  return fmt::format(
      "It uses {}, with {}.{}{}", plural(pick.gpus(), "GPU"), types_text(pick.types),
      pick.cost_per_hour ? fmt::format(" It costs {} an hour, or {} a month.", hourly_cost(pick),
                                       monthly_cost(pick))
                         : "",
      may_miss
          ? " At the slow end of the prediction's range it falls short as it is set up here, so "
            "measure before you commit."
          : "");
}

Section decision_section(const Sizing& sizing) {
  if (!sizing.feasible) return {};
  const SizeRequest& request = sizing.request;
  const Candidate& pick = sizing.candidates[0];
  Section table{.title = "The pick",
                .columns = {{"Figure"}, {"Expected", true}, {"Range", true}, {"Limit", true}}};
  add_fleet_rows(table, sizing);
  if (const auto& paid = pick.cost_per_million_tokens) {
    // At full load, a request that takes longer costs as much more.
    const bool pooled = request.requests.pooled;
    const Range& range = pooled ? pick.ttft_range : pick.total_range;
    const auto at = [&](double ms) {
      return format_number(*paid * ms / (pooled ? pick.latency.ttft_ms : pick.latency.total_ms));
    };
    table.rows.push_back(
        {fmt::format("Cost of a million {}", priced_unit(request)), format_number(*paid),
         pick.served || request.requests_per_s ? "" : range_text(at(range.low), at(range.high)),
         ""});
  }
  if (pick.served && pick.served->headroom)
    table.rows.push_back({"Room for more traffic",
                          fmt::format("{:.0f}%", 100 * (*pick.served->headroom - 1)), "", ""});
  const auto add_times = [&](const std::string& name, bool first_token, const Range& range,
                             std::optional<double> mean_limit, std::optional<double> tail_limit) {
    table.rows.push_back({name + ", mean",
                          format_time(first_token ? pick.latency.ttft_ms : pick.latency.tpot_ms),
                          range_text(format_time(range.low), format_time(range.high)),
                          mean_limit ? format_time(*mean_limit) : ""});
    if (!sizing.confidence) return;
    const auto& slow = sizing.confidence->slow_p99_ms;
    table.rows.push_back({name + ", p99", format_time(headline_ms(pick, first_token)),
                          slow ? "up to " + format_time(first_token ? slow->first : slow->second)
                               : "may not keep up",
                          tail_limit ? format_time(*tail_limit) : ""});
  };
  add_times(request.requests.pooled ? "Each request" : "First token (TTFT)", true, pick.ttft_range,
            request.max_ttft_ms, request.tails.max_p99_ttft_ms);
  if (pick.latency.tpot_ms > 0)
    add_times("Each later token (TPOT)", false, pick.tpot_range, request.max_tpot_ms,
              request.tails.max_p99_tpot_ms);
  table.lines = {fmt::format(
      "These are predictions. A range holds 8 in 10 published measurements that the time model "
      "was not fitted to{}.{}",
      sizing.confidence ? "; for GPUs and costs, it runs from what would do at the fast end to "
                          "what would hold at the slow end"
                        : "",
      pick.served ? " p99 is the time that 99 in 100 requests stay within." : "")};
  return table;
}

Section explained(Section table, const Sizing& sizing, const std::vector<const Candidate*>& rows,
                  std::string_view ranked_by) {
  if (rows.empty()) return table;
  constexpr std::ptrdiff_t after_layout = 3;
  // What decides goes first, where a narrow screen shows it.
  const auto add_column = [&](Column column, const auto& cell_of) {
    table.columns.insert(table.columns.begin() + after_layout, std::move(column));
    for (std::size_t i = 0; i < rows.size(); ++i)
      table.rows[i].insert(table.rows[i].begin() + after_layout, cell_of(*rows[i]));
  };
  add_column({"Why it lost"}, [&](const Candidate& c) { return why_it_lost(sizing, c); });
  if (!sizing.request.prices_per_hour.empty()) {
    add_column({"A month", true}, monthly_cost);
    add_column({"An hour", true}, hourly_cost);
  }
  const auto key = std::ranges::find_if(
      table.columns, [&](const Column& column) { return column.title.ends_with(ranked_by); });
  const bool falls = ranked_by == "total" || ranked_by == "Per GPU";
  key->order = falls ? Column::Order::Falling : Column::Order::Rising;
  const bool has_pipeline =
      std::ranges::any_of(rows, [](const Candidate* c) { return !c->served && c->layout.pp > 1; });
  table.lines.insert(
      table.lines.begin(),
      fmt::format("Ranked by the column '{}', {} first, unless a row says otherwise.{}", key->title,
                  falls ? "most" : "least",
                  has_pipeline
                      ? " A pipeline (PP) has to gain a tenth for each doubling of its stages."
                      : ""));
  const auto place = key - table.columns.begin();
  if (place > after_layout) {
    std::rotate(table.columns.begin() + after_layout, key, key + 1);
    for (auto& row : table.rows)
      std::rotate(row.begin() + after_layout, row.begin() + place, row.begin() + place + 1);
  }
  return table;
}

Section rejections_table(const Sizing& sizing) {
  std::map<std::pair<std::size_t, std::string>, std::size_t> places;
  std::vector<std::vector<std::string>> layouts;
  Section table{.title = "Ruled out", .columns = {{"Device"}, {"Layouts"}, {"Why"}}};
  for (const Rejection& rejection : sizing.rejected) {
    const std::string why = rejection_reason(rejection);
    const auto [place, fresh] = places.try_emplace({rejection.device, why}, layouts.size());
    if (fresh) {
      layouts.emplace_back();
      table.rows.push_back({sizing.request.devices[rejection.device].name, "", why});
    }
    layouts[place->second].push_back(describe(rejection.layout));
  }
  for (std::size_t i = 0; i < layouts.size(); ++i) {
    remove_repeats(layouts[i]);
    const std::size_t named = std::min(layouts[i].size(), most_named_layouts);
    table.rows[i][1] =
        join(std::span(layouts[i]).first(named), "; ") +
        (named < layouts[i].size() ? fmt::format("; and {} more", layouts[i].size() - named) : "");
  }
  std::ranges::stable_sort(table.rows, {}, [](const auto& row) { return row[0]; });
  return table;
}

}  // namespace ridgeline
