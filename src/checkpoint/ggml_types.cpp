#include "ridgeline/checkpoint/ggml_types.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>

namespace ridgeline::checkpoint {
namespace {

// The numbers of ggml.h and the block sizes of ggml-common.h. The types 31 to 33 and 36 to 38 were
// Q4_0 and IQ4_NL in another order; ggml has dropped them, but files remain.
constexpr auto ggml_types = std::to_array<GgmlType>({
    {0, "F32", 1, 4, DType::Fp32},           {1, "F16", 1, 2, DType::Fp16},
    {2, "Q4_0", 32, 18, DType::Int4},        {3, "Q4_1", 32, 20, DType::Int4},
    {6, "Q5_0", 32, 22, DType::Int5},        {7, "Q5_1", 32, 24, DType::Int5},
    {8, "Q8_0", 32, 34, DType::Int8},        {9, "Q8_1", 32, 36, DType::Int8},
    {10, "Q2_K", 256, 84, DType::Int2},      {11, "Q3_K", 256, 110, DType::Int3},
    {12, "Q4_K", 256, 144, DType::Int4},     {13, "Q5_K", 256, 176, DType::Int5},
    {14, "Q6_K", 256, 210, DType::Int6},     {15, "Q8_K", 256, 292, DType::Int8},
    {16, "IQ2_XXS", 256, 66, DType::Int2},   {17, "IQ2_XS", 256, 74, DType::Int2},
    {18, "IQ3_XXS", 256, 98, DType::Int3},   {19, "IQ1_S", 256, 50, DType::Int1},
    {20, "IQ4_NL", 32, 18, DType::Int4},     {21, "IQ3_S", 256, 110, DType::Int3},
    {22, "IQ2_S", 256, 82, DType::Int2},     {23, "IQ4_XS", 256, 136, DType::Int4},
    {24, "I8", 1, 1, DType::Int8},           {25, "I16", 1, 2, DType::Int16},
    {26, "I32", 1, 4, DType::Int32},         {27, "I64", 1, 8, DType::Int64},
    {28, "F64", 1, 8, DType::Fp64},          {29, "IQ1_M", 256, 56, DType::Int1},
    {30, "BF16", 1, 2, DType::Bf16},         {31, "Q4_0_4_4", 32, 18, DType::Int4},
    {32, "Q4_0_4_8", 32, 18, DType::Int4},   {33, "Q4_0_8_8", 32, 18, DType::Int4},
    {34, "TQ1_0", 256, 54, DType::Int1},     {35, "TQ2_0", 256, 66, DType::Int2},
    {36, "IQ4_NL_4_4", 32, 18, DType::Int4}, {37, "IQ4_NL_4_8", 32, 18, DType::Int4},
    {38, "IQ4_NL_8_8", 32, 18, DType::Int4}, {39, "MXFP4", 32, 17, DType::Fp4},
    {40, "NVFP4", 64, 36, DType::Fp4},       {41, "Q1_0", 128, 18, DType::Int1},
    {42, "Q2_0", 64, 18, DType::Int2},       {43, "F8_E4M3", 1, 1, DType::Fp8},
});

}  // namespace

// The scales of a long block are spread over its groups of 32 values, or of 16 in NVFP4.
Format GgmlType::format() const {
  if (block == 1) return {.dtype = dtype};
  const int group = name == "NVFP4" ? 16 : 32;
  const int scale_bits = 8 * block_bytes - block * bits(dtype);
  return {.dtype = dtype,
          .scale_bits = static_cast<std::uint8_t>(scale_bits * group / block),
          .block_columns = group,
          .ggml_type = static_cast<std::uint8_t>(id)};
}

const GgmlType* find_ggml_type(std::uint32_t id) {
  const auto found = std::ranges::find(ggml_types, id, &GgmlType::id);
  return found == ggml_types.end() ? nullptr : &*found;
}

const GgmlType* find_ggml_type(std::string_view name) {
  const auto found = std::ranges::find(ggml_types, name, &GgmlType::name);
  return found == ggml_types.end() ? nullptr : &*found;
}

const GgmlType& ggml_type(std::string_view name) {
  const GgmlType* found = find_ggml_type(name);
  if (found == nullptr) throw std::logic_error("no ggml type " + std::string(name));
  return *found;
}

}  // namespace ridgeline::checkpoint
