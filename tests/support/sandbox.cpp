#include "support/sandbox.hpp"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <stdexcept>

namespace ridgeline::test {
namespace {

void assign_variable(const std::string& variable, const std::optional<std::string>& value) {
  if (value) {
    setenv(variable.c_str(), value->c_str(), 1);
  } else {
    unsetenv(variable.c_str());
  }
}

}  // namespace

Sandbox::Sandbox() : folder_(std::filesystem::temp_directory_path() / "ridgeline-XXXXXX") {
  if (mkdtemp(folder_.data()) == nullptr) throw std::runtime_error("cannot make " + folder_);
}

Sandbox::~Sandbox() {
  for (const auto& [variable, value] : saved_) assign_variable(variable, value);
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

std::string Sandbox::path(std::string_view name) const { return folder_ + "/" + std::string(name); }

std::string Sandbox::write(std::string_view name, std::string_view content) const {
  const std::filesystem::path file = path(name);
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << content;
  return file;
}

void Sandbox::set(const std::string& variable, const std::optional<std::string>& value) {
  const char* before = std::getenv(variable.c_str());
  saved_.try_emplace(variable, before != nullptr ? std::optional(before) : std::nullopt);
  assign_variable(variable, value);
}

}  // namespace ridgeline::test
