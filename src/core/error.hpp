#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace ridgeline {

/// Bad input, or a failure that the user can act on. `what()` is the cause.
class Error : public std::runtime_error {
 public:
  Error(const std::string& cause, std::string remedy)
      : std::runtime_error(cause), remedy_(std::move(remedy)) {}

  const std::string& remedy() const { return remedy_; }

  /// The same error with `place` (a file, a node) in front of its cause.
  Error within(const std::string& place) const { return {place + ": " + what(), remedy_}; }

 private:
  std::string remedy_;
};

}  // namespace ridgeline
