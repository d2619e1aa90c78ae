// What cost tables and plans share in their JSON. For the planner's source files only.
#pragma once

#include "ridgeline/core/json_output.hpp"
#include "ridgeline/planner/cost_table.hpp"

namespace ridgeline {

Basis read_basis(const Json& value);
std::optional<DType> read_precision(const Json& value);
JsonOutput precision_json(std::optional<DType> precision);

ModelRecord read_model_record(const Json& object);
JsonOutput model_record_json(const ModelRecord& model);

/// Null for empty text.
JsonOutput embedded_json(const std::string& text);

}  // namespace ridgeline
