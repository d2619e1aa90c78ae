#pragma once

#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>

namespace ridgeline {

/// A file's bytes, mapped so that only the pages looked at are read. Pipes are read whole.
class MappedFile {
 public:
  /// The most bytes that a pipe may give, judged by those that it begins with.
  using StreamLimit = std::size_t (*)(std::string_view start);

  /// With `whole`, the system reads ahead. With no `limit`, that of a text file applies.
  explicit MappedFile(const std::string& path, bool whole = false, StreamLimit limit = nullptr);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::string_view bytes() const { return bytes_; }

 private:
  void* mapping_ = nullptr;
  std::string copy_;
  std::string_view bytes_;
};

/// If `bytes` are part of a `MappedFile`, takes them out of resident memory until they are next
/// read. Some kernels map 2 MiB around each byte that is looked at.
void release_pages(std::string_view bytes);

/// The size of the file whose `MappedFile::bytes` these are. In a browser they lack its weights.
std::uint64_t stored_size(std::string_view bytes);

/// A file that appears under its name only on `commit`, and then whole.
class AtomicFile {
 public:
  /// Collects bytes in a temporary file beside `path`.
  explicit AtomicFile(const std::string& path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(std::string_view bytes);
  void commit();

 private:
  std::string path_;
  std::string temporary_;
  std::FILE* file_ = nullptr;
};

/// Throws if `write_file` would fail, so that no work is done in vain.
void check_writable(const std::string& path);

std::string read_file(const std::string& path);
/// Fewer than `most` bytes where the file ends sooner.
std::string read_part(const std::string& path, std::int64_t offset, std::size_t most);

/// Replaces `path` atomically. Links are followed, and devices and pipes are written directly.
void write_file(const std::string& path, std::string_view bytes);

bool is_file(const std::string& path);
bool is_folder(const std::string& path);
bool path_exists(const std::string& path);
bool same_file(const std::string& a, const std::string& b);

/// The folder that holds `path`; "." for a bare name.
std::string folder_of(const std::string& path);
std::string file_name(const std::string& path);

}  // namespace ridgeline
