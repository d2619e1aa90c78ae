#include "ridgeline/core/dtype.hpp"

#include <array>

#include "ridgeline/core/text.hpp"

namespace ridgeline {
namespace {

struct DTypeTraits {
  std::string_view name;
  int bits;
  std::string_view aliases;
};

// In the order of the enumeration. A string is costed as the pointer to it.
constexpr std::array<DTypeTraits, 20> dtype_traits{{
    {"fp64", 64, "float64 double"},
    {"fp32", 32, "float32 float f32"},
    {"fp16", 16, "float16 half f16"},
    {"bf16", 16, "bfloat16"},
    {"fp8", 8,
     "float8 fp8-e4m3 fp8-e5m2 float8-e4m3fn float8-e4m3fnuz float8-e5m2 float8-e5m2fnuz "
     "float8-e8m0fnu"},
    {"fp6", 6, "float6"},
    {"fp4", 4, "float4"},
    {"int64", 64, "uint64 long"},
    {"int32", 32, "uint32 qint32"},
    {"int16", 16, "uint16"},
    {"int8", 8, "uint8 qint8 quint8"},
    {"int6", 6, "uint6"},
    {"int5", 5, "uint5"},
    {"int4", 4, "uint4"},
    {"int3", 3, "uint3"},
    {"int2", 2, "uint2"},
    {"bool", 8, "boolean"},
    {"complex64", 64, "cfloat"},
    {"complex128", 128, "cdouble"},
    {"string", 64, "str"},
}};

}  // namespace

int bits(DType dtype) { return dtype_traits[static_cast<std::size_t>(dtype)].bits; }
std::string_view name_of(DType dtype) { return dtype_traits[static_cast<std::size_t>(dtype)].name; }
bool is_float(DType dtype) { return dtype <= DType::Fp4; }
bool is_integer(DType dtype) { return dtype >= DType::Int64 && dtype <= DType::Int2; }

Count packed_bytes(Count elements, DType dtype) {
  const int width = bits(dtype);
  return width % 8 == 0 ? elements * (width / 8) : ceil_div(elements * width, 8);
}

std::optional<DType> find_dtype(std::string_view name) {
  if (name.starts_with("torch.")) name.remove_prefix(6);
  const std::string wanted = canonical_name(name);
  for (std::size_t i = 0; i < dtype_traits.size(); ++i) {
    if (wanted == dtype_traits[i].name) return static_cast<DType>(i);
    for (const auto alias : split(dtype_traits[i].aliases, ' ')) {
      if (wanted == alias) return static_cast<DType>(i);
    }
  }
  return std::nullopt;
}

}  // namespace ridgeline
