#include "ridgeline/hf/hub.hpp"

#include <algorithm>
#include <variant>

#include "ridgeline/core/file.hpp"
#include "ridgeline/core/format.hpp"
#include "ridgeline/core/log.hpp"
#include "ridgeline/hf/hub_cache.hpp"
#include "ridgeline/hf/hub_remote.hpp"
#include "ridgeline/hf/hub_settings.hpp"

namespace ridgeline::hf {
namespace {

// The Hub's rule for the name of an owner or a repository.
bool is_hub_name(std::string_view name) {
  constexpr std::string_view allowed =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
  return !name.empty() && name.size() <= 96 &&
         name.find_first_not_of(allowed) == std::string_view::npos &&
         !contains_any(name, "-- ..") && !contains("-.", name.substr(0, 1)) &&
         !contains("-.", name.substr(name.size() - 1));
}

bool is_valid_hub_id(const HubId& id) {
  const auto names = split(id.repository, '/');
  return names.size() <= 2 && std::ranges::all_of(names, is_hub_name) && stays_inside(id.revision);
}

// One file, found in the cache or on the Hub.
class HubFetch {
 public:
  // A path, or the reason why there is no such file.
  using Outcome = std::variant<std::string, Error>;

  HubFetch(const HubId& id, std::string file)
      : settings_(hub_settings()), cache_(settings_.cache, id), id_(id), file_(std::move(file)) {
    if (!is_valid_hub_id(id_) || !stays_inside(file_)) {
      throw Error(fmt::format("'{}' of {} is not a file on the Hub", file_, name()),
                  "name the model as org/name[@revision], and the file by its path within it");
    }
  }

  Outcome run() const {
    if (settings_.offline) return from_cache().value_or(not_cached());
    if (is_commit(id_.revision)) {  // A commit never changes, so there is nothing to ask.
      if (auto cached = from_cache()) return *cached;
    }
    try {
      return from_hub();
    } catch (const AccessError& error) {
      if (auto cached = fall_back(error)) return *cached;
      throw;
    } catch (const NetworkError& error) {
      if (auto cached = fall_back(error)) return *cached;
      if (!cache_.commit()) throw;
      // The rest of the model is cached, and a caller may be able to do without this file.
      log(LogLevel::Warning,
          fmt::format("cannot tell whether {} has {}: {}", name(), file_, error.what()));
      return error;
    }
  }

 private:
  std::string name() const {
    return id_.revision == "main" ? id_.repository : id_.repository + "@" + id_.revision;
  }

  Error absent() const {
    return {fmt::format("{} was not found in {}", file_, name()),
            "check the id, and the list of files on the model's Hub page"};
  }

  Error not_cached() const {
    return {fmt::format("offline, and {} of {} is not in the cache at {}", file_, name(),
                        settings_.cache),
            "unset HF_HUB_OFFLINE to download it, or give a local file"};
  }

  std::optional<Outcome> from_cache() const {
    const auto commit = cache_.commit();
    if (!commit) return std::nullopt;
    if (std::string path = cache_.snapshot_path(*commit, file_); is_file(path)) return path;
    if (cache_.known_absent(*commit, file_)) return absent();
    return std::nullopt;
  }

  std::optional<Outcome> fall_back(const Error& error) const {
    auto cached = from_cache();
    if (cached && std::holds_alternative<std::string>(*cached)) {
      log(LogLevel::Warning,
          fmt::format("using the cached {} of {}: {}", file_, name(), error.what()));
    }
    return cached;
  }

  Outcome from_hub() const {
    const HubRemote hub(settings_, id_);
    const RemoteFile remote = hub.look_up(file_);
    if (!remote.exists) {
      if (!remote.commit.empty()) {
        cache_.record_absent(remote.commit, file_);
        // Moving a known ref here would hide the files that are cached for its last commit.
        if (!cache_.commit()) cache_.record_commit(remote.commit);
      }
      return absent();
    }
    std::string path = cache_.snapshot_path(remote.commit, file_);
    if (!is_file(path)) {
      const std::string content = remote.etag.empty() ? path : cache_.blob_path(remote.etag);
      HubCache::prepare(content);
      if (!is_file(content)) hub.download(file_, remote, content);
      if (content != path) cache_.link_snapshot(remote.commit, file_, remote.etag);
    }
    cache_.record_commit(remote.commit);
    return path;
  }

  HubSettings settings_;
  HubCache cache_;
  HubId id_;
  std::string file_;
};

}  // namespace

std::optional<HubId> parse_hub_id(std::string_view text) {
  const auto at = text.find('@');
  HubId id{.repository = std::string(text.substr(0, at))};
  if (at != std::string_view::npos) id.revision = text.substr(at + 1);
  if (!contains(id.repository, "/") || !is_valid_hub_id(id)) return std::nullopt;
  return id;
}

std::string fetch(const HubId& id, const std::string& file) {
  const auto outcome = HubFetch(id, file).run();
  if (const auto* reason = std::get_if<Error>(&outcome)) throw *reason;
  return std::get<std::string>(outcome);
}

std::optional<std::string> fetch_if_present(const HubId& id, const std::string& file) {
  const auto outcome = HubFetch(id, file).run();
  if (const auto* path = std::get_if<std::string>(&outcome)) return *path;
  return std::nullopt;
}

}  // namespace ridgeline::hf
