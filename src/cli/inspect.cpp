#include "ridgeline/cli/command.hpp"
#include "ridgeline/report/inspection.hpp"

namespace ridgeline::cli {

Command inspect_command() {
  return {"inspect", "What a model is: workload, phase, patterns, structure and hints",
          model_options(), [](const Arguments& arguments) {
            const Inspection inspection = inspect(load_model(arguments));
            print_warnings(inspection.graph.info.warnings);
            return render(inspection, arguments.format, arguments.colour);
          }};
}

}  // namespace ridgeline::cli
