#include "ridgeline/commands/requests.hpp"
#include "ridgeline/core/file.hpp"
#include "ridgeline/core/format.hpp"
#include "ridgeline/core/json_fields.hpp"
#include "ridgeline/report/difference.hpp"

namespace ridgeline {
namespace {

struct CompareRequest {
  Source before;
  Source after;
  std::vector<std::string> devices;
};

void fields(auto& f, CompareRequest& r) {
  f("before", r.before, "What 'ridgeline plan -o' or 'ridgeline profile -o' wrote",
    {.flag = "BEFORE", .required = true});
  f("after", r.after, "Another of the same kind", {.flag = "AFTER", .required = true});
  f("device", r.devices,
    "The profiles' device, or one for each (default: the first that both have)",
    {.value = "NAME[,NAME]", .commas = true});
}

// A cost table that is written by hand need not name its schema.
bool holds_plan(const Json& document, const std::string& name) {
  const std::string schema = document.is_object() ? document["schema"].text_or("") : "?";
  if (schema.starts_with("ridgeline.plan/")) return true;
  if (schema.starts_with("ridgeline.costs/") || (schema.empty() && document["layers"]))
    return false;
  throw Error(name + " is neither a plan nor a profile",
              "give what 'ridgeline plan -o' or 'ridgeline profile -o' wrote; to compare models, "
              "give them all to 'ridgeline analyze'");
}

Outcome run_compare(const CompareRequest& request) {
  const std::pair<std::string, std::string> names{
      request.before.held ? "the first" : request.before.name,
      request.after.held ? "the second" : request.after.name};
  const Json before = request.before.document();
  const Json after = request.after.document();
  const bool are_plans = holds_plan(before, names.first);
  if (are_plans != holds_plan(after, names.second))
    throw Error(
        fmt::format("{} is a plan, and {} a profile", are_plans ? names.first : names.second,
                    are_plans ? names.second : names.first),
        "give two of one kind; 'ridgeline plan --costs' makes a plan of a profile");
  if (!are_plans)
    return outcome_of(
        difference(read_cost_table(before), read_cost_table(after), names, request.devices));
  if (!request.devices.empty())
    throw UsageError("--device is for profiles, and these are plans", "leave it out");
  return outcome_of(difference(read_plan(before), read_plan(after), names));
}

}  // namespace

Command compare_command() {
  return with_request({.name = "compare",
                       .help = "Two plans, or two profiles, layer by layer",
                       .example = "compare before.json after.json -o changes.html",
                       .describe_result = [](JsonFields& f) { fields(f, Difference{}); }},
                      run_compare);
}

}  // namespace ridgeline
