#include "ridgeline/cli/command.hpp"
#include "ridgeline/report/analysis.hpp"

namespace ridgeline::cli {

Command analyze_command() {
  std::vector<Option> options = model_options();
  options.push_back(
      {"--device", "NAME|FILE", "Add the roofline on this device; see 'ridgeline devices'"});
  return {"analyze", "FLOPs, bytes, storage and roofline, layer by layer", options,
          [](const Arguments& arguments) {
            AnalyzeOptions chosen;
            if (arguments.has("--device")) chosen.device = find_device(arguments.text("--device"));
            const Analysis analysis = analyze(load_model(arguments), chosen);
            print_warnings(analysis.model.warnings);
            return render(analysis, arguments.format, arguments.colour);
          }};
}

}  // namespace ridgeline::cli
