#pragma once

#include <map>
#include <string>

#include "ridgeline/core/file.hpp"
#include "ridgeline/onnx/proto.hpp"

namespace ridgeline::onnx {

/// Values in row-major order. A double holds every size exactly.
using Values = std::vector<double>;

/// The most elements of a tensor whose values are read.
inline constexpr std::int64_t longest_list = 1 << 16;

/// Reads the few small tensors whose values decide shapes, from the model or its external files.
class TensorData {
 public:
  /// `model_path` is empty for a model held in memory, whose external data is then absent.
  explicit TensorData(std::string model_path) : model_path_(std::move(model_path)) {}

  /// Nothing if the data is absent, short, or of a type that no shape is computed in.
  std::optional<Values> read(const TensorProto& tensor, Count elements);
  /// The last external file that was asked for and is not there; empty if there is none.
  std::string_view absent_file() const { return absent_file_; }

  /// From the tensor's offset to the end of its file; empty if that is absent.
  std::string_view external_bytes(const TensorProto& tensor);

 private:
  /// Empty if the file is absent.
  std::string external_path(const TensorProto& tensor);

  std::string model_path_;
  std::string_view absent_file_;
  std::map<std::string_view, std::unique_ptr<MappedFile>> files_;  // Mapped on first use.
};

/// Whether a square matrix has one value up to its diagonal and another above, as a causal mask
/// does. It gives up on a weight within the first few numbers.
bool is_lower_triangle(const TensorProto& tensor);

}  // namespace ridgeline::onnx
