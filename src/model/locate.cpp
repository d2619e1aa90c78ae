#include "ridgeline/model/locate.hpp"

#include <algorithm>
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

// Those at the top and in onnx/, where exporters and the Hub put them.
std::vector<std::string> onnx_files(const std::string& folder) {
  std::vector<std::string> files;
  for (const std::string inner : {"", "onnx/"}) {
    std::error_code missing;
    for (const auto& entry :
         std::filesystem::directory_iterator(std::filesystem::path(folder) / inner, missing)) {
      if (entry.path().extension() == ".onnx" && is_file(entry.path().string()))
        files.push_back(inner + entry.path().filename().string());
    }
  }
  std::ranges::sort(files);
  return files;
}

// A repository is not listed, so only the usual names are tried.
std::string fetch_config_or_onnx(const hf::HubId& id) {
  for (const char* file : {"config.json", "model.onnx", "onnx/model.onnx"}) {
    if (auto path = hf::fetch_if_present(id, file)) return std::move(*path);
  }
  return hf::fetch(id, "config.json");  // It says why there is none.
}

}  // namespace

Location locate(const std::string& source, const std::string& file) {
  if (source == "-") return locate("/dev/stdin", file);
  const std::string wanted = file.empty() ? "config.json" : file;
  if (is_folder(source)) {
    const std::string path = (std::filesystem::path(source) / wanted).string();
    if (is_file(path)) return local_file(path);
    const auto models = file.empty() ? onnx_files(source) : std::vector<std::string>{};
    if (models.size() == 1) return locate(source, models[0]);
    if (!models.empty()) {
      throw Error(fmt::format("the folder {} holds no config.json, and several ONNX files", source),
                  "choose one with --file: " + join(models));
    }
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
  return {file.empty() ? fetch_config_or_onnx(*id) : hf::fetch(*id, file), source,
          [id](const std::string& other) { return hf::fetch_if_present(*id, other); }};
}

}  // namespace ridgeline
