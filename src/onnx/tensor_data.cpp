#include "ridgeline/onnx/tensor_data.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <filesystem>

#include "ridgeline/core/format.hpp"
#include "ridgeline/onnx/wire.hpp"

namespace ridgeline::onnx {
namespace {

// TensorProto.DataType in onnx.proto.
namespace code {
constexpr std::int64_t float32 = 1, uint8 = 2, int8 = 3, uint16 = 4, int16 = 5, int32 = 6,
                       int64 = 7, boolean = 9, float16 = 10, float64 = 11, uint32 = 12, uint64 = 13,
                       bfloat16 = 16;
}  // namespace code

double from_half(std::uint16_t half, std::int64_t data_type) {
  if (data_type == code::bfloat16) return std::bit_cast<float>(std::uint32_t{half} << 16U);
  const int exponent = half >> 10U & 0x1fU;
  const int fraction = half & 0x3ffU;
  const double size = exponent == 0    ? std::ldexp(fraction, -24)
                      : exponent == 31 ? HUGE_VAL
                                       : std::ldexp(1024 + fraction, exponent - 25);
  return (half & 0x8000U) != 0 ? -size : size;
}

template <typename Stored>
std::optional<Values> decode(std::string_view raw, std::size_t count) {
  if (raw.size() / sizeof(Stored) < count) return std::nullopt;
  Values values(count);
  for (std::size_t i = 0; i < count; ++i) {
    Stored value{};
    std::memcpy(&value, raw.data() + i * sizeof(Stored), sizeof(Stored));
    values[i] = static_cast<double>(value);
  }
  return values;
}

std::optional<Values> decode_raw(std::string_view raw, std::int64_t data_type, std::size_t count) {
  switch (data_type) {
    case code::float32:
      return decode<float>(raw, count);
    case code::uint8:
    case code::boolean:
      return decode<std::uint8_t>(raw, count);
    case code::int8:
      return decode<std::int8_t>(raw, count);
    case code::uint16:
    case code::float16:
    case code::bfloat16:
      return decode<std::uint16_t>(raw, count);
    case code::int16:
      return decode<std::int16_t>(raw, count);
    case code::int32:
      return decode<std::int32_t>(raw, count);
    case code::int64:
      return decode<std::int64_t>(raw, count);
    case code::float64:
      return decode<double>(raw, count);
    case code::uint32:
      return decode<std::uint32_t>(raw, count);
    case code::uint64:
      return decode<std::uint64_t>(raw, count);
    default:
      return std::nullopt;
  }
}

Values decode_fields(std::string_view message) {
  Values values;
  // The fields are float_data, double_data, and int32_data, int64_data and uint64_data.
  for (Fields field(message); field.next();) {
    if (field.tag() == 4) field.append_reals<float>(values);
    if (field.tag() == 10) field.append_reals<double>(values);
    if (field.tag() == 5 || field.tag() == 7 || field.tag() == 11) field.append_integers(values);
  }
  return values;
}

Count offset_of(const TensorProto& tensor) {
  return tensor.offset.empty() ? 0 : parse_count(tensor.offset, "an external-data offset");
}

}  // namespace

std::string TensorData::external_path(const TensorProto& tensor) {
  namespace fs = std::filesystem;
  std::string path = fmt::format("{}/{}", folder_of(model_path_), tensor.location);
  if (model_path_.empty() || !is_file(path)) {
    absent_file_ = tensor.location;
    return {};
  }
  if (files_.contains(tensor.location)) return path;
  // The Hub's cache links a model and its data into one folder of blobs, so that folder counts too.
  const std::string target = fs::canonical(path).string();
  const auto holds = [&](const fs::path& folder) {
    return target.starts_with((folder / "").string());
  };
  if (!holds(fs::canonical(folder_of(model_path_))) &&
      !holds(fs::canonical(model_path_).parent_path())) {
    throw Error(
        fmt::format("the data of tensor '{}' is a link to outside the model's folder", tensor.name),
        "copy the external data beside the model");
  }
  files_[tensor.location];
  return path;
}

std::string_view TensorData::external_bytes(const TensorProto& tensor) {
  const std::string path = external_path(tensor);
  if (path.empty()) return {};
  auto& file = files_[tensor.location];
  if (!file) file = std::make_unique<MappedFile>(path);
  const Count offset = offset_of(tensor);
  return offset > file->bytes().size()
             ? ""
             : file->bytes().substr(static_cast<std::size_t>(offset.value()));
}

std::optional<Values> TensorData::read(const TensorProto& tensor, Count elements) {
  const auto count = static_cast<std::size_t>(elements.value());
  if (count == 0) return Values{};
  if (tensor.sparse || !decode_raw("", tensor.data_type, 0)) return std::nullopt;
  const std::string path = tensor.external ? external_path(tensor) : "";
  const std::string outside =
      path.empty() ? "" : read_part(path, offset_of(tensor).value(), count * sizeof(double));
  auto values = tensor.external ? decode_raw(outside, tensor.data_type, count)
                : tensor.raw    ? decode_raw(*tensor.raw, tensor.data_type, count)
                                : decode_fields(tensor.message);
  if (!values || values->size() != count) return std::nullopt;
  if (tensor.data_type == code::float16 || tensor.data_type == code::bfloat16) {
    for (double& value : *values) {
      value = from_half(
          static_cast<std::uint16_t>(std::clamp(std::isnan(value) ? 0 : value, 0.0, 65535.0)),
          tensor.data_type);
    }
  }
  return values;
}

bool is_lower_triangle(const TensorProto& tensor) {
  const Dims& dims = tensor.dims;
  if (!tensor.raw || dims.size() < 2 || dims.back() < 2 || dims.back() != dims[dims.size() - 2])
    return false;
  const auto side = static_cast<std::size_t>(dims.back());
  const std::size_t width = tensor.raw->size() / side / side;
  if (width == 0 || width * 8 != static_cast<std::size_t>(bits(dtype_of(tensor.data_type))))
    return false;
  const auto at = [&](std::size_t row, std::size_t column) {
    return tensor.raw->substr((row * side + column) * width, width);
  };
  const std::string_view seen = at(0, 0);
  const std::string_view hidden = at(0, 1);
  for (std::size_t row = 0; row < side && seen != hidden; ++row) {
    for (std::size_t column = 0; column < side; ++column) {
      if (at(row, column) != (column <= row ? seen : hidden)) return false;
    }
  }
  return seen != hidden;
}

}  // namespace ridgeline::onnx
