#include "ridgeline/model/locate.hpp"

#include <filesystem>

#include "ridgeline/core/file.hpp"
#include "ridgeline/core/format.hpp"
#include "ridgeline/hf/hub.hpp"

namespace ridgeline {
namespace {

// Only a file named config.json is known to share its folder with the rest of one model.
Location local_file(const std::string& path) {
  const std::filesystem::path whole = std::filesystem::absolute(path).lexically_normal();
  const bool in_model_folder = whole.filename() == "config.json";
  return {path, (in_model_folder ? whole.parent_path().filename() : whole.stem()).string(),
          [=](const std::string& file) -> std::optional<std::string> {
            const std::string other = folder_of(path) + "/" + file;
            return in_model_folder && is_file(other) ? std::optional(other) : std::nullopt;
          }};
}

}  // namespace

Location locate(const std::string& source, const std::string& file) {
  const std::string wanted = file.empty() ? "config.json" : file;
  if (is_folder(source)) {
    const std::string path = (std::filesystem::path(source) / wanted).string();
    if (is_file(path)) return local_file(path);
    throw Error(fmt::format("the folder {} holds no {}", source, wanted),
                "give the model's file itself, or name it with --file");
  }
  if (path_exists(source)) {
    if (file.empty()) return local_file(source);
    throw Error(
        fmt::format("--file chooses within a folder or repository, but {} is a file", source),
        "leave --file out");
  }
  const auto id = hf::parse_hub_id(source);
  if (!id || source.ends_with(".json") || source.ends_with(".onnx")) {
    throw Error(fmt::format("{} does not exist", source),
                "give a model file, a folder with a config.json, or a Hub id such as org/name");
  }
  return {hf::fetch(*id, wanted), source,
          [id](const std::string& other) { return hf::fetch_if_present(*id, other); }};
}

}  // namespace ridgeline
