#include "ridgeline/checkpoint/gguf.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "ridgeline/checkpoint/ggml_types.hpp"
#include "ridgeline/core/format.hpp"
#include "ridgeline/core/units.hpp"

namespace ridgeline::checkpoint {
namespace {

enum class ValueType : std::uint8_t {
  U8,
  I8,
  U16,
  I16,
  U32,
  I32,
  F32,
  Flag,
  Text,
  List,
  U64,
  I64,
  F64
};
// The least bytes of each: a text has a length, and a list a type and a length.
constexpr std::array<std::size_t, 13> value_bytes{1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8};

constexpr int deepest_list = 4;
constexpr std::uint32_t most_ggml_axes = 4;
constexpr std::size_t most_kept_numbers = 1'000'000;

class GgufReader {
 public:
  explicit GgufReader(std::string_view bytes)
      : bytes_(bytes.substr(0, static_cast<std::size_t>(header_bytes_limit.most.value()))) {}

  Gguf read() {
    take(4);
    read_version();
    const auto tensors = number<std::uint64_t>();
    const auto keys = number<std::uint64_t>();
    check_claim(file_tensors_limit, tensors);
    check_claim(gguf_keys_limit, keys);
    Gguf file;
    for (std::uint64_t i = 0; i < keys; ++i) read_entry(file);
    const Count alignment = file.count("general.alignment").value_or(32);
    if (!std::has_single_bit(static_cast<std::uint64_t>(alignment.value())))
      throw damaged(fmt::format("general.alignment is {}, not a power of two", alignment));
    // Ollama's first files of gpt-oss gave MXFP4 the number of a type that ggml had dropped.
    four_is_mxfp4_ = file.text("general.architecture") == "gptoss";
    Header& header = file.header;
    for (std::uint64_t i = 0; i < tensors; ++i) header.tensors.push_back(read_tensor());
    header.size = at_;
    const Count data = end_of_data(header.tensors);
    header.file_size = data ? ceil_div(at_, alignment) * alignment + data : Count(at_);
    return file;
  }

 private:
  static void check_claim(const InputLimit& limit, std::uint64_t claimed) {
    if (std::cmp_greater(claimed, limit.most.value()))
      limit.refuse(fmt::format("the header's count of {}", claimed));
  }

  std::string place() const {
    return name_.empty() ? std::string(part_) : fmt::format("{}, at '{}'", part_, name_);
  }

  // Throws unless `count` items of `size` bytes are left.
  void require(std::uint64_t count, std::size_t size = 1) const {
    const std::size_t left = bytes_.size() - at_;
    if (count <= left && count * size <= left) return;
    const auto most = static_cast<std::size_t>(header_bytes_limit.most.value());
    if (count > (most - at_) / size)
      header_bytes_limit.refuse(fmt::format("a length of {} in {},", count, place()));
    throw CutHeader(place(), bytes_.size(), at_ + count * size);
  }

  std::string_view take(std::uint64_t size) {
    if (size > bytes_.size() - at_) require(size);
    at_ += size;
    return {bytes_.data() + at_ - size, static_cast<std::size_t>(size)};
  }

  template <typename T>
  T number() {
    std::array<char, sizeof(T)> raw{};
    std::memcpy(raw.data(), take(sizeof(T)).data(), sizeof(T));
    if (swapped_) std::ranges::reverse(raw);
    return std::bit_cast<T>(raw);
  }

  void read_version() {
    auto version = number<std::uint32_t>();
    swapped_ = (version & 0xffffU) == 0;
    if (swapped_) version = __builtin_bswap32(version);
    if (version == 2 || version == 3) return;
    throw Error(fmt::format("its GGUF version is {}, and only 2 and 3 are read", version),
                "convert the model again with a current llama.cpp");
  }

  void read_name(std::string_view part) {
    part_ = part;
    name_ = {};
    const auto length = number<std::uint64_t>();
    check_claim(name_limit, length);
    name_ = take(length);
  }

  ValueType read_type() {
    const auto type = number<std::uint32_t>();
    if (type >= value_bytes.size())
      throw damaged(fmt::format("'{}' has a value of type {}, which GGUF has not", name_, type));
    return static_cast<ValueType>(type);
  }

  double read_number(ValueType type) {
    using enum ValueType;
    switch (type) {
      case I8:
        return number<std::int8_t>();
      case U16:
        return number<std::uint16_t>();
      case I16:
        return number<std::int16_t>();
      case U32:
        return number<std::uint32_t>();
      case I32:
        return number<std::int32_t>();
      case F32:
        return number<float>();
      case U64:
        return static_cast<double>(number<std::uint64_t>());
      case I64:
        return static_cast<double>(number<std::int64_t>());
      case F64:
        return number<double>();
      default:
        return number<std::uint8_t>();
    }
  }

  // Gives its numbers, if they are `wanted` and could be one for each layer.
  std::vector<double> read_list(bool wanted, int depth = 1) {
    if (depth > deepest_list)
      throw damaged(fmt::format("'{}' nests lists more than {} deep", name_, deepest_list));
    const ValueType type = read_type();
    const auto length = number<std::uint64_t>();
    const std::size_t size = value_bytes[static_cast<std::size_t>(type)];
    require(length, size);
    std::vector<double> numbers;
    if (type == ValueType::Text) {
      for (std::uint64_t i = 0; i < length; ++i) take(number<std::uint64_t>());
    } else if (type == ValueType::List) {
      for (std::uint64_t i = 0; i < length; ++i) read_list(false, depth + 1);
    } else if (wanted && length <= limits::config_layers.most && kept_ < most_kept_numbers) {
      kept_ += length;
      for (std::uint64_t i = 0; i < length; ++i) numbers.push_back(read_number(type));
    } else {
      take(length * size);
    }
    return numbers;
  }

  void read_entry(Gguf& file) {
    read_name("its metadata");
    const ValueType type = read_type();
    GgufValue value{.is_list = type == ValueType::List};
    if (value.is_list) {
      value.numbers = read_list(!name_.starts_with("tokenizer."));
    } else if (type != ValueType::Text) {
      value.numbers = {read_number(type)};
    } else if (const auto text = take(number<std::uint64_t>()); text.size() <= name_limit.most) {
      value.text = text;
    }
    if (!file.metadata.emplace(name_, std::move(value)).second)
      throw damaged(fmt::format("the key '{}' is listed twice", name_));
  }

  const GgmlType& read_tensor_type() {
    const auto id = number<std::uint32_t>();
    if (id == 4 && four_is_mxfp4_) return ggml_type("MXFP4");
    if (const GgmlType* type = find_ggml_type(id)) return *type;
    throw Error(fmt::format("the tensor '{}' has the ggml type {}, which is not known", name_, id),
                "if a fork or a newer llama.cpp wrote it, take another quantisation of the model");
  }

  StoredTensor read_tensor() {
    read_name("its list of tensors");
    const auto axes = number<std::uint32_t>();
    if (axes > most_ggml_axes)
      throw damaged(fmt::format("the tensor '{}' has {} axes, and ggml allows 4", name_, axes));
    std::vector<std::uint64_t> sizes(axes);
    double elements = 1;
    for (std::uint64_t& size : sizes) {
      size = number<std::uint64_t>();
      elements *= std::max(static_cast<double>(size), 1.0);
    }
    const GgmlType& type = read_tensor_type();
    const auto offset = number<std::uint64_t>();
    if (elements > largest_tensor || static_cast<double>(offset) > largest_tensor) {
      throw damaged(fmt::format("the tensor '{}' is absurdly large, or far: [{}] at byte {}", name_,
                                join(sizes), offset));
    }
    if (const std::uint64_t row = sizes.empty() ? 1 : sizes[0]; Count(row) % type.block != 0) {
      throw damaged(
          fmt::format("the tensor '{}' has rows of {}, which {} cannot hold in blocks of {}", name_,
                      row, type.name, type.block));
    }
    StoredTensor tensor{.name = std::string(name_),
                        .shape = {sizes.rbegin(), sizes.rend()},
                        .format = type.format(),
                        .offset = offset};
    tensor.bytes = type.bytes(tensor.elements());
    return tensor;
  }

  std::string_view bytes_;
  std::size_t at_ = 0;
  std::size_t kept_ = 0;
  bool swapped_ = false;
  bool four_is_mxfp4_ = false;
  std::string_view part_ = "its first bytes";
  std::string_view name_;
};

}  // namespace

std::string Gguf::text(std::string_view key) const {
  const auto found = metadata.find(key);
  return found == metadata.end() ? "" : found->second.text;
}

std::vector<Count> Gguf::counts(std::string_view key) const {
  const auto found = metadata.find(key);
  if (found == metadata.end()) return {};
  if (found->second.numbers.empty() && !found->second.is_list)
    throw damaged(fmt::format("{} is a text, not a number", key));
  std::vector<Count> result;
  for (const double number : found->second.numbers) {
    if (std::floor(number) != number || number < 0 || number > 0x1p53)
      throw damaged(fmt::format("{} is {}, which is no count", key, number));
    result.push_back(Count::round(number));
  }
  return result;
}

std::optional<Count> Gguf::count(std::string_view key) const {
  const auto all = counts(key);
  return all.empty() ? std::nullopt : std::optional(std::ranges::max(all));
}

Gguf read_gguf(std::string_view bytes) { return GgufReader(bytes).read(); }

}  // namespace ridgeline::checkpoint
