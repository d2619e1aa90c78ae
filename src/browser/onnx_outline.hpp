#pragma once

#include <cstdint>
#include <string>

namespace ridgeline::browser {

/// An ONNX file of `size` bytes without the data of its large tensors, which is stepped over and
/// not read. The reader makes the same graph of it as of the file.
std::string onnx_outline(const std::string& path, std::int64_t size);

}  // namespace ridgeline::browser
