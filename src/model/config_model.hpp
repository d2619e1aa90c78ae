#pragma once

#include "ridgeline/core/json.hpp"
#include "ridgeline/model/locate.hpp"
#include "ridgeline/model/model.hpp"

namespace ridgeline {

/// The model of a Hugging Face config, with warnings for what the query asks in vain.
Model config_model(const Json& config, const Location& location, const Query& query);

}  // namespace ridgeline
