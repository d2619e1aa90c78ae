#include "ridgeline/onnx/value.hpp"

#include <algorithm>
#include <cmath>

#include "ridgeline/core/format.hpp"

namespace ridgeline::onnx {
namespace {

constexpr std::int64_t largest_size = std::int64_t{1} << 56;
constexpr std::size_t largest_rank = 32;
constexpr std::size_t longest_sequence = 1 << 16;

Error size_overflow() { return {"a size overflows", "check the input shapes"}; }

}  // namespace

std::int64_t times(std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result) || result > largest_size || result < -largest_size)
    throw size_overflow();
  return result;
}

std::int64_t product(const Dims& dims, std::size_t begin, std::size_t end) {
  std::int64_t result = 1;
  for (std::size_t i = begin; i < std::min(end, dims.size()); ++i) result = times(result, dims[i]);
  return result;
}

std::int64_t to_integer(double number) {
  return std::isnan(number) ? 0 : static_cast<std::int64_t>(std::clamp(number, -0x1p60, 0x1p60));
}

std::string describe(const Dims& dims) { return "[" + join(dims) + "]"; }

std::int64_t Value::elements() const {
  if (form == Form::Tensor) return product(dims);
  Count total;
  if (items) {
    for (const Value& item : *items) total += item.elements();
  }
  return times(total.value(), 1);
}

bool Value::is_bounded() const { return low && (!same_shape(*this, *low) || !data); }

bool same_shape(const Value& a, const Value& b) {
  if (a.form != b.form || a.dims != b.dims) return false;
  return a.items == b.items ||
         (a.items && b.items && std::ranges::equal(*a.items, *b.items, same_shape));
}

Value make_tensor(Dims dims, DType dtype) {
  std::int64_t size = 1;
  for (const std::int64_t dim : dims) {
    if (dim < 0) {
      throw Error(fmt::format("the shape {} has a negative dimension", describe(dims)),
                  "check the input shapes");
    }
    size = times(size, std::max<std::int64_t>(dim, 1));
  }
  if (dims.size() > largest_rank)
    throw Error("a tensor has more than 32 axes", "check the model's export");
  return {.form = Value::Form::Tensor, .dtype = dtype, .dims = std::move(dims)};
}

Value make_sequence(std::vector<Value> items) {
  if (items.size() > longest_sequence) throw Unsized{"its sequence is too long to follow"};
  if (std::ranges::any_of(items,
                          [](const Value& item) { return item.form != Value::Form::Tensor; })) {
    throw Unsized{"its sequence holds something other than tensors"};
  }
  const DType dtype = items.empty() ? DType::Fp32 : items[0].dtype;
  return {.form = Value::Form::Sequence,
          .dtype = dtype,
          .items = std::make_shared<std::vector<Value>>(std::move(items))};
}

Value make_scalar(double number, DType dtype) {
  return {.form = Value::Form::Tensor, .dtype = dtype, .data = std::make_shared<Values>(1, number)};
}

}  // namespace ridgeline::onnx
