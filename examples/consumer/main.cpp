// Prints a model's size, and how the floor of one decode step grows with the batch.
#include <iostream>
#include <ridgeline/core/error.hpp>
#include <ridgeline/core/units.hpp>
#include <ridgeline/model/analyze.hpp>

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: consumer MODEL\n";
    return 2;
  }
  try {
    ridgeline::Model model = ridgeline::load_model(argv[1]);
    const ridgeline::Count parameters = ridgeline::analyze(model).parameters.total;
    std::cout << ridgeline::format_exact(parameters) << " parameters\n";

    const ridgeline::AnalyzeOptions options{.device = ridgeline::find_device("h100-sxm")};
    for (const int batch : {1, 16, 256}) {  // The graph is built once, and each step sizes it.
      model.step = ridgeline::Step({{.count = batch, .cached = 1024, .input = 1}});
      const double floor_ms = ridgeline::analyze(model, options).verdict->timing.floor_ms;
      std::cout << "batch " << batch << ": at least " << ridgeline::format_time(floor_ms) << "\n";
    }
  } catch (const ridgeline::Error& error) {
    std::cerr << "error: " << error.what() << "\n help: " << error.remedy() << "\n";
    return 1;
  }
}
