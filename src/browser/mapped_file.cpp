// What stands for core/mapped_file.cpp in a browser, which cannot map a file and has at most 4 GiB.
// The parts that the readers look at are read once, and kept: a worker's files never change.
#include <algorithm>
#include <filesystem>
#include <map>

#include "ridgeline/browser/onnx_outline.hpp"
#include "ridgeline/checkpoint/header.hpp"
#include "ridgeline/core/encoding.hpp"
#include "ridgeline/core/file.hpp"
#include "ridgeline/onnx/reader.hpp"

namespace ridgeline {
namespace {

constexpr std::size_t first_bytes = 4096;

struct Excerpt {
  std::string bytes;
  std::uint64_t stored_size = 0;
};

std::map<std::string, Excerpt>& excerpts() {
  static std::map<std::string, Excerpt> all;
  return all;
}

// A header that is damaged is passed on as far as it was read, for its reader to refuse.
std::size_t header_bytes(std::string_view start) {
  try {
    return checkpoint::wanted_bytes(start);
  } catch (const Error&) {
    return start.size();
  }
}

Excerpt excerpt_of(const std::string& path) {
  std::string bytes = read_part(path, 0, first_bytes);
  const std::uint64_t size = std::filesystem::file_size(path);
  const auto read_to = [&](std::uint64_t end) {
    bytes += read_part(path, std::ssize(bytes),
                       static_cast<std::size_t>(std::min(end, size) - bytes.size()));
  };
  if (checkpoint::is_gguf(bytes) || checkpoint::is_safetensors(bytes)) {
    for (std::size_t wanted = 0;
         bytes.size() < size && (wanted = header_bytes(bytes)) > bytes.size();)
      read_to(wanted);
  } else if (onnx::resembles_model(bytes)) {
    bytes = browser::onnx_outline(path, static_cast<std::int64_t>(size));
  } else {
    read_to(largest_text_bytes + 1);  // One more, so that a longer text is refused.
  }
  return {std::move(bytes), size};
}

}  // namespace

MappedFile::MappedFile(const std::string& path, bool /*whole*/, StreamLimit /*limit*/) {
  const std::string key = std::filesystem::absolute(path).lexically_normal();
  if (!excerpts().contains(key)) excerpts().emplace(key, excerpt_of(path));
  mapping_ = excerpts().at(key).bytes.data();
  bytes_ = excerpts().at(key).bytes;
}

MappedFile::~MappedFile() = default;

void release_pages(std::string_view /*bytes*/) {}

std::uint64_t stored_size(std::string_view bytes) {
  for (const auto& [path, excerpt] : excerpts()) {
    if (excerpt.bytes.data() == bytes.data()) return excerpt.stored_size;
  }
  return bytes.size();
}

}  // namespace ridgeline
