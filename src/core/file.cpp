#include "ridgeline/core/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstring>
#include <filesystem>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/open_file.hpp"

namespace ridgeline {
namespace {

Error write_error(const std::string& path) {
  return {fmt::format("cannot write {}: {}", path, std::strerror(errno)),
          "choose a file in a folder that exists, is writable and has free space"};
}

unsigned mode_of(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? status.st_mode : 0;
}

}  // namespace

Error read_error(const std::string& path) {
  return {fmt::format("cannot read {}: {}", path, std::strerror(errno)),
          "check the path and its permissions"};
}

AtomicFile::AtomicFile(const std::string& path) : path_(path) {
  static std::atomic<int> serial = 0;
  do {
    temporary_ = fmt::format("{}/.ridgeline-{}-{}.tmp", folder_of(path), getpid(), serial++);
    file_ = std::fopen(temporary_.c_str(), "wbxe");
  } while (file_ == nullptr && errno == EEXIST);
  if (file_ == nullptr) throw write_error(path);
  if (is_file(path)) fchmod(fileno(file_), mode_of(path) & 0777U);
}

AtomicFile::~AtomicFile() {
  if (file_ == nullptr) return;
  std::fclose(file_);
  unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), file_) != bytes.size()) throw write_error(path_);
}

void AtomicFile::commit() {
  if (std::fflush(file_) != 0 || fsync(fileno(file_)) != 0 ||
      std::rename(temporary_.c_str(), path_.c_str()) != 0) {
    throw write_error(path_);
  }
  std::fclose(std::exchange(file_, nullptr));
}

void check_writable(const std::string& path) {
  if (is_folder(path))
    throw Error(fmt::format("cannot write {}: it is a folder", path), "name a file in it");
  if (!path_exists(path)) const AtomicFile trial(path);
}

std::string read_file(const std::string& path) { return std::string(MappedFile(path).bytes()); }

std::string read_part(const std::string& path, std::int64_t offset, std::size_t most) {
  const OpenFile file(std::fopen(path.c_str(), "rbe"));
  if (!file || fseeko(file.get(), offset, SEEK_SET) != 0) throw read_error(path);
  std::string part(most, '\0');
  part.resize(std::fread(part.data(), 1, most, file.get()));
  if (std::ferror(file.get()) != 0) throw read_error(path);
  return part;
}

void write_file(const std::string& path, std::string_view bytes) {
  if (path_exists(path) && !is_file(path)) {
    const OpenFile file(std::fopen(path.c_str(), "wbe"));
    if (!file || std::fwrite(bytes.data(), 1, bytes.size(), file.get()) != bytes.size() ||
        std::fflush(file.get()) != 0) {
      throw write_error(path);
    }
    return;
  }
  std::error_code missing;
  const auto target = std::filesystem::canonical(path, missing);
  AtomicFile file(missing ? path : target.string());
  file.write(bytes);
  file.commit();
}

bool is_file(const std::string& path) { return S_ISREG(mode_of(path)); }
bool is_folder(const std::string& path) { return S_ISDIR(mode_of(path)); }
bool path_exists(const std::string& path) { return mode_of(path) != 0; }

bool same_file(const std::string& a, const std::string& b) {
  std::error_code missing;
  return is_file(a) && std::filesystem::equivalent(a, b, missing);
}

std::string folder_of(const std::string& path) {
  const auto slash = path.rfind('/');
  return slash == std::string::npos ? "." : path.substr(0, std::max<std::size_t>(slash, 1));
}

std::string file_name(const std::string& path) { return path.substr(path.rfind('/') + 1); }

}  // namespace ridgeline
