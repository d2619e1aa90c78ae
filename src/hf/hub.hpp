#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ridgeline::hf {

/// A model repository on the Hugging Face Hub.
struct HubId {
  std::string repository;  ///< "org/name"
  std::string revision = "main";
};

/// Reads "org/name[@revision]"; nothing if `text` is not of that form.
std::optional<HubId> parse_hub_id(std::string_view text);

/// The path of `file` in the standard Hugging Face cache, downloaded first if need be.
/// Throws `Error` if the repository is gated or missing, lacks the file, or cannot be reached.
std::string fetch(const HubId& id, const std::string& file);

/// The same, but gives nothing for a file that the repository lacks or that is not cached offline.
std::optional<std::string> fetch_if_present(const HubId& id, const std::string& file);

}  // namespace ridgeline::hf
