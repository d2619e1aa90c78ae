#include "ridgeline/commands/commands.hpp"
#include "ridgeline/report/analysis.hpp"
#include "ridgeline/serving/coefficients.hpp"

namespace ridgeline {
namespace {

Outcome run_analyze(const Arguments& arguments) {
  AnalyzeOptions options{.tensors = arguments.has("--tensors")};
  if (arguments.has("--device")) options.device = find_device(arguments.text("--device"));
  if (arguments.has("--coefficients"))
    options.fits = read_coefficients(arguments.document("--coefficients")).devices;
  Query query = query_of(arguments);
  query.source_nodes = arguments.has("--nodes");
  Analysis analysis = analyze(model_of(arguments, query), options);
  auto warnings = analysis.model.warnings;
  return outcome_of(std::move(analysis), std::move(warnings));
}

}  // namespace

Command analyze_command() {
  using enum Option::Takes;
  return {
      "analyze", "FLOPs, bytes, storage and roofline, layer by layer",
      "analyze config.json --cached-tokens 8k --batch-size 16 --device h100-sxm",
      option_groups(
          "model",
          {{"--device", "NAME|FILE", "Add the roofline on this device; see 'ridgeline devices'"},
           {"--coefficients", "FILE", "What 'ridgeline fit' wrote, for the expected times"},
           {"--nodes", "", "List the file's own nodes in place of lifted rows", Nothing},
           {"--tensors", "", "List the shape of every tensor in the file", Nothing}}),
      run_analyze};
}

}  // namespace ridgeline
