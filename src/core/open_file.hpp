#pragma once

#include <cstdio>
#include <memory>
#include <string>

#include "ridgeline/core/error.hpp"

namespace ridgeline {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using OpenFile = std::unique_ptr<std::FILE, CloseFile>;

/// From `errno`.
Error read_error(const std::string& path);

}  // namespace ridgeline
