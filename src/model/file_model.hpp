#pragma once

#include "ridgeline/model/locate.hpp"
#include "ridgeline/model/model.hpp"

namespace ridgeline {

/// The model of an ONNX file, lifted unless the query asks for its source nodes.
Model onnx_model(std::string_view bytes, const Location& location, const Query& query);

}  // namespace ridgeline
