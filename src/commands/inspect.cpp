#include "ridgeline/commands/commands.hpp"
#include "ridgeline/report/inspection.hpp"

namespace ridgeline {

Command inspect_command() {
  return {"inspect", "What a model is: workload, phase, patterns, structure and hints",
          "inspect model.onnx --shape image:1,3,224,224", option_groups("model"),
          [](const Arguments& arguments) {
            Inspection inspection = inspect(model_of(arguments, query_of(arguments)));
            auto warnings = inspection.graph.info.warnings;
            return outcome_of(std::move(inspection), std::move(warnings));
          }};
}

}  // namespace ridgeline
