#pragma once

#include <string>
#include <string_view>

namespace ridgeline {

/// The most that a JSON, CSV or log file may hold.
inline constexpr std::size_t largest_text_bytes = std::size_t{64} << 20U;

/// UTF-8 with plain line ends, from UTF-8, UTF-16 or Latin-1, with or without a byte-order mark.
/// Throws for a file that is empty, too large, or known to be of another kind.
std::string decode_text(std::string_view bytes, const std::string& file);

/// Throws, with what the file is, if it is empty, a web page, a Git LFS pointer, a checkpoint or an
/// archive.
void refuse_wrong_file(std::string_view bytes, const std::string& file);

}  // namespace ridgeline
