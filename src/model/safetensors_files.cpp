#include "ridgeline/model/safetensors_files.hpp"

#include <algorithm>
#include <iterator>
#include <set>
#include <unordered_set>
#include <utility>

#include "ridgeline/checkpoint/safetensors.hpp"
#include "ridgeline/core/file.hpp"
#include "ridgeline/core/format.hpp"
#include "ridgeline/core/log.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/hub/cache.hpp"
#include "ridgeline/hub/remote.hpp"
#include "ridgeline/input/wrong_file.hpp"

namespace ridgeline {
namespace {

constexpr const char* single_file = "model.safetensors";
constexpr const char* index_file = "model.safetensors.index.json";

// A file of the checkpoint is not there, or is only a stand-in.
class AbsentShard : public Error {
 public:
  AbsentShard(const std::string& cause, bool none_is_there)
      : Error(cause, "download the whole checkpoint, or give its config.json"),
        is_the_rule(none_is_there) {}

  bool is_the_rule;
};

bool relies_on_cache(const ModelFolder& folder) {
  return folder.repository() != nullptr && folder.repository()->relies_on_cache();
}

bool has_single_file(const ModelFolder& folder) {
  try {
    return folder.starts({single_file})[0].has_value();
  } catch (const hub::NetworkError&) {
    if (relies_on_cache(folder)) return false;
    throw;
  }
}

std::optional<std::string> index_path(const ModelFolder& folder) {
  return relies_on_cache(folder) ? folder.local_file(index_file) : folder.file(index_file);
}

std::vector<std::string> files_in_index(std::string_view index, const std::string& path) {
  try {
    auto files = checkpoint::indexed_files(index);
    const auto outside = std::ranges::find_if_not(files, hub::stays_inside);
    if (outside == files.end()) return files;
    throw checkpoint::damaged(fmt::format("it names '{}', which is outside its folder", *outside));
  } catch (const Error& error) {
    throw error.within(path);
  }
}

void add_file(StoredTensors& stored, std::string_view bytes, const std::string& path,
              bool is_whole) {
  try {
    stored.add(checkpoint::read_safetensors(bytes), file_name(path),
               is_whole ? std::optional<Count>(stored_size(bytes)) : std::nullopt);
  } catch (const Error& error) {
    throw error.within(path);
  }
}

// A tensor that several shards hold is loaded once.
void drop_repeats(std::vector<checkpoint::StoredTensor>& tensors) {
  std::unordered_set<std::string_view> names(tensors.size());
  std::vector<bool> repeats;
  for (const auto& tensor : tensors) repeats.push_back(!names.insert(tensor.name).second);
  if (names.size() == tensors.size()) return;
  std::vector<checkpoint::StoredTensor> kept;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!repeats[i]) kept.push_back(std::move(tensors[i]));
  }
  tensors = std::move(kept);
}

StoredTensors read_shards(const ModelFolder& folder, const std::vector<std::string>& files) {
  const auto starts = folder.starts(files);
  const bool has_none =
      std::ranges::none_of(starts, [](const auto& start) { return start.has_value(); });
  StoredTensors stored;
  for (std::size_t i = 0; i < files.size(); ++i) {
    const auto& start = starts[i];
    if (!start) throw AbsentShard(files[i] + " is missing", has_none);
    const MappedFile file(start->path, true);
    if (file.bytes().empty() || file.bytes().starts_with("version https://git-lfs"))
      throw AbsentShard(files[i] + " is empty, or a Git LFS pointer", i == 0);
    if (file.bytes().size() > 9 && !checkpoint::is_safetensors(file.bytes())) {
      refuse_wrong_file(file.bytes(), start->path);
      throw checkpoint::damaged(start->path + " does not begin as a safetensors file does");
    }
    add_file(stored, file.bytes(), start->path, start->is_whole);
  }
  if (files.size() > 1) drop_repeats(stored.tensors);
  return stored;
}

// transformers takes a single file before an index. Converters to MLX may leave the index of the
// original checkpoint beside shards of their own.
StoredTensors read_folder(const ModelFolder& folder) {
  if (has_single_file(folder)) return read_shards(folder, {single_file});
  std::vector<std::string> indexed;
  if (const auto path = index_path(folder)) {
    const MappedFile index(*path, true);
    if (!index.bytes().starts_with("version https://git-lfs"))
      indexed = files_in_index(index.bytes(), *path);
  }
  try {
    if (!indexed.empty()) return read_shards(folder, indexed);
  } catch (const AbsentShard& absent) {
    if (!absent.is_the_rule) throw;
  }
  const auto files = safetensors_among(folder.list(0));
  StoredTensors stored = read_shards(folder, files);
  stored.is_guess = true;
  return stored;
}

}  // namespace

void StoredTensors::add(checkpoint::Header header, const std::string& file,
                        std::optional<Count> file_bytes) {
  checkpoint::tensors_limit.check(tensors.size() + header.tensors.size(), "the checkpoint");
  std::ranges::move(header.tensors, std::back_inserter(tensors));
  if (!file_bytes || *file_bytes >= header.file_size || !warnings.empty()) return;
  warnings.push_back(fmt::format(
      "{} ends before its tensors do, after {} of {} bytes; the figures are its header's", file,
      format_exact(*file_bytes), format_exact(header.file_size)));
}

bool names_safetensors(const ModelFolder& folder) {
  return has_single_file(folder) || index_path(folder);
}

std::vector<std::string> safetensors_among(const std::vector<hub::ListedFile>& files) {
  std::set<std::string> firsts;
  for (const hub::ListedFile& file : files) {
    if (file.name.ends_with(".safetensors") && !contains_any(file.name, "/ adapter optimizer"))
      firsts.insert(parts_of(file.name)[0]);
  }
  if (firsts.contains(single_file)) return {single_file};
  if (firsts.size() > 1)
    std::erase_if(firsts, [](const std::string& name) { return !name.starts_with("model-"); });
  return firsts.size() == 1 ? parts_of(*firsts.begin()) : std::vector<std::string>();
}

StoredTensors safetensors_beside(const ModelFolder& folder) {
  const auto without = [](const Error& cause, bool is_usual) {
    const std::string text = fmt::format(
        "the checkpoint's headers are not read, so the weights' bytes rest on the config: {}",
        cause.what());
    if (is_usual) log(LogLevel::Info, text);
    return is_usual ? StoredTensors() : StoredTensors{.warnings = {text}};
  };
  try {
    return read_folder(folder);
  } catch (const AbsentShard& absent) {
    return without(absent, absent.is_the_rule);
  } catch (const hub::NetworkError& error) {
    return without(error, relies_on_cache(folder));
  } catch (const hub::AccessError& error) {
    return without(error, relies_on_cache(folder));
  }
}

StoredTensors safetensors_of(std::string_view content, const Location& location) {
  if (!checkpoint::is_safetensors(content))
    return read_shards(location.folder, files_in_index(content, location.path));
  if (const auto parts = parts_of(location.file); parts.size() > 1)
    return read_shards(location.folder, parts);
  StoredTensors stored;
  add_file(stored, content, location.path, location.is_whole);
  return stored;
}

}  // namespace ridgeline
