#include "ridgeline/cli/command.hpp"
#include "ridgeline/report/analysis.hpp"

namespace ridgeline::cli {

Command analyze_command() {
  std::vector<Option> options = model_options();
  options.push_back(
      {"--device", "NAME|FILE", "Add the roofline on this device; see 'ridgeline devices'"});
  options.push_back(
      {"--nodes", "", "List the file's own nodes in place of lifted rows", Option::Takes::Nothing});
  options.push_back(
      {"--tensors", "", "List the shape of every tensor in the file", Option::Takes::Nothing});
  return {"analyze", "FLOPs, bytes, storage and roofline, layer by layer", options,
          [](const Arguments& arguments) {
            AnalyzeOptions chosen{.tensors = arguments.has("--tensors")};
            if (arguments.has("--device")) chosen.device = find_device(arguments.text("--device"));
            const Analysis analysis =
                analyze(load_model(arguments, arguments.has("--nodes")), chosen);
            print_warnings(analysis.model.warnings);
            return render(analysis, arguments.format, arguments.colour);
          }};
}

}  // namespace ridgeline::cli
