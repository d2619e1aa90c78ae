#pragma once

#include <functional>
#include <optional>
#include <string>

namespace ridgeline {

/// The local file that a MODEL argument stands for.
struct Location {
  std::string path;
  std::string name;  ///< What to call the model.
  /// The path of another file of the same model, if there is one.
  std::function<std::optional<std::string>(const std::string& file)> sibling;
};

/// A path that exists wins over a Hub id. `file` chooses within a folder or repository.
Location locate(const std::string& source, const std::string& file);

}  // namespace ridgeline
