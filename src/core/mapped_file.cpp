// A browser cannot map a file, and has browser/mapped_file.cpp in place of this.
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <map>
#include <mutex>

#include "ridgeline/core/encoding.hpp"
#include "ridgeline/core/file.hpp"
#include "ridgeline/core/format.hpp"
#include "ridgeline/core/open_file.hpp"

namespace ridgeline {
namespace {

struct Mappings {
  std::mutex mutex;
  std::map<const char*, std::size_t> sizes;
};

Mappings& mappings() {
  static Mappings all;
  return all;
}

}  // namespace

MappedFile::MappedFile(const std::string& path, bool whole, StreamLimit limit) {
  const OpenFile file(std::fopen(path == "-" ? "/dev/stdin" : path.c_str(), "rbe"));
  struct stat status{};
  if (!file || fstat(fileno(file.get()), &status) != 0) throw read_error(path);
  const auto size = static_cast<std::size_t>(status.st_size);
  void* mapped = MAP_FAILED;
  if (S_ISREG(status.st_mode) && size > 0) {
    mapped = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0);
    // The files of sysfs look regular and have a size, but can only be read as a stream.
    if (mapped == MAP_FAILED && errno != ENODEV) throw read_error(path);
  }
  if (mapped != MAP_FAILED) {
    mapping_ = mapped;
    madvise(mapping_, size, whole ? MADV_SEQUENTIAL : MADV_RANDOM);
    bytes_ = {static_cast<const char*>(mapping_), size};
    const std::scoped_lock lock(mappings().mutex);
    mappings().sizes[bytes_.data()] = size;
    return;
  }
  std::array<char, 65536> buffer{};
  while (const std::size_t got = std::fread(buffer.data(), 1, buffer.size(), file.get())) {
    copy_.append(buffer.data(), got);
    const std::size_t most = limit != nullptr ? limit(copy_) : largest_text_bytes;
    if (copy_.size() > most) {
      throw Error(fmt::format("{} is a stream of more than {} MiB", path, most >> 20U),
                  "check that it is the right input, and save it to a file first");
    }
  }
  if (std::ferror(file.get()) != 0) throw read_error(path);
  bytes_ = copy_;
}

MappedFile::~MappedFile() {
  if (mapping_ == nullptr) return;
  const std::scoped_lock lock(mappings().mutex);
  mappings().sizes.erase(bytes_.data());
  munmap(mapping_, bytes_.size());
}

void release_pages(std::string_view bytes) {
  const std::scoped_lock lock(mappings().mutex);
  const auto after = mappings().sizes.upper_bound(bytes.data());
  if (after == mappings().sizes.begin()) return;
  const auto& [start, size] = *std::prev(after);
  if (std::greater<>()(bytes.data() + bytes.size(), start + size)) return;
  const auto lead = static_cast<std::size_t>((bytes.data() - start) % sysconf(_SC_PAGESIZE));
  madvise(const_cast<char*>(bytes.data() - lead), lead + bytes.size(), MADV_DONTNEED);
}

std::uint64_t stored_size(std::string_view bytes) { return bytes.size(); }

}  // namespace ridgeline
