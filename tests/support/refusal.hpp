#pragma once

#include <functional>
#include <string>

#include "ridgeline/core/error.hpp"

namespace ridgeline::test {

/// "<cause> | <remedy>" of the `Error` that `action` throws, or "no error".
inline std::string refusal(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what() + (" | " + error.remedy());
  }
  return "no error";
}

}  // namespace ridgeline::test
