#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "ridgeline/core/file.hpp"
#include "ridgeline/core/text.hpp"

namespace ridgeline {
namespace {

constexpr auto source_folders = std::to_array<std::string_view>(
    {"core",      "graph",    "input",    "hub",      "hf",          "checkpoint", "onnx",
     "trace",     "lift",     "hardware", "timing",   "recognition", "model",      "offload",
     "simulator", "serving",  "planner",  "schedule", "measure",     "backends",   "runtime",
     "report",    "commands", "research", "cli",      "browser"});

// The place of a path's first folder in `source_folders`; past the end if it has none.
std::ptrdiff_t folder_rank(std::string_view path) {
  return std::ranges::find(source_folders, path.substr(0, path.find('/'))) - source_folders.begin();
}

TEST(Layering, AFolderIncludesOnlyThoseBeforeIt) {
  const std::filesystem::path root = RIDGELINE_SOURCE_DIR "/src";
  for (const auto& entry : std::filesystem::recursive_directory_iterator(root)) {
    if (entry.path().extension() != ".cpp" && entry.path().extension() != ".hpp") continue;
    const std::string file = entry.path().lexically_relative(root);
    ASSERT_LT(folder_rank(file), std::ssize(source_folders)) << "add the folder of " << file;
    const std::string text = read_file(entry.path());
    for (const std::string_view line : split(text, '\n')) {
      if (!line.starts_with("#include")) continue;
      if (const auto at = line.find("ridgeline/"); at != std::string_view::npos) {
        EXPECT_LE(folder_rank(line.substr(line.find('/', at) + 1)), folder_rank(file))
            << file << ": " << line;
      } else {
        EXPECT_TRUE(contains(line, "<") || contains(line, "\"embedded/"))
            << file << ": " << line << " should begin with ridgeline/";
      }
    }
  }
}

}  // namespace
}  // namespace ridgeline
