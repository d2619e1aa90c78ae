// For source files only: it brings in the whole JSON library.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "ridgeline/core/count.hpp"

namespace ridgeline {

using JsonOutput = nlohmann::ordered_json;

inline void to_json(JsonOutput& json, Count count) { json = count.value(); }

template <typename T>
JsonOutput nullable(const std::optional<T>& value) {
  return value ? JsonOutput(*value) : JsonOutput();
}

/// Names in a model's file need not be valid UTF-8.
inline std::string json_text(const JsonOutput& json) {
  return json.dump(2, ' ', false, JsonOutput::error_handler_t::replace) + "\n";
}

}  // namespace ridgeline
