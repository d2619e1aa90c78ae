#include "ridgeline/model/inspect.hpp"

#include "ridgeline/core/error.hpp"
#include "ridgeline/graph/unroll.hpp"

namespace ridgeline {

Inspection inspect(Model model) {
  Inspection inspection{.graph =
                            model.graph.is_flat() ? std::move(model.graph) : unroll(model.graph)};
  try {
    inspection.profile = recognize(inspection.graph, model.step);
  } catch (const Error& error) {
    throw error.within(inspection.graph.info.name);
  }
  return inspection;
}

}  // namespace ridgeline
