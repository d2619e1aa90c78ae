// A folder and environment variables that last for one test.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace ridgeline::test {

class Sandbox {
 public:
  Sandbox();
  ~Sandbox();
  Sandbox(const Sandbox&) = delete;
  Sandbox& operator=(const Sandbox&) = delete;

  std::string path(std::string_view name) const;
  /// Writes a file, making the folders above it, and gives its path.
  std::string write(std::string_view name, std::string_view content) const;

  /// Sets an environment variable or, given nothing, removes it.
  void set(const std::string& variable, const std::optional<std::string>& value);

 private:
  std::string folder_;
  std::map<std::string, std::optional<std::string>> saved_;
};

}  // namespace ridgeline::test
