#pragma once

#include <cstring>
#include <protozero/varint.hpp>
#include <string_view>

#include "ridgeline/core/error.hpp"

namespace ridgeline::onnx {

/// Steps through the fields of one protobuf message without copying. Unlike protozero's own
/// reader it takes 64-bit lengths, and treats a wrong wire type as bad input rather than a bug.
class Fields {
 public:
  explicit Fields(std::string_view message) : rest_(message) {}

  bool next() {
    if (rest_.empty()) return false;
    const std::uint64_t key = varint(rest_);
    tag_ = key >> 3U;
    type_ = key & 7U;
    if (tag_ == 0) throw corrupt();
    if (type_ == varint_type) {
      number_ = varint(rest_);
      return true;
    }
    if (type_ != bytes_type && type_ != fixed32_type && type_ != fixed64_type) throw corrupt();
    const std::uint64_t length = type_ == bytes_type     ? varint(rest_)
                                 : type_ == fixed32_type ? 4
                                                         : 8;
    if (length > rest_.size()) throw cut_off(length - rest_.size());
    bytes_ = rest_.substr(0, length);
    rest_.remove_prefix(length);
    return true;
  }

  std::uint64_t tag() const { return tag_; }

  std::int64_t integer() const {
    if (type_ != varint_type) throw corrupt();
    return static_cast<std::int64_t>(number_);
  }
  std::string_view bytes() const {
    if (type_ != bytes_type) throw corrupt();
    return bytes_;
  }

  /// A repeated field, packed or not.
  template <typename List>
  void append_integers(List& list) const {
    using Item = typename List::value_type;
    if (type_ != bytes_type) return list.push_back(static_cast<Item>(integer()));
    for (std::string_view packed = bytes_; !packed.empty();) {
      list.push_back(static_cast<Item>(static_cast<std::int64_t>(varint(packed))));
    }
  }
  template <typename Real, typename List>
  void append_reals(List& list) const {
    if (type_ == varint_type || bytes_.size() % sizeof(Real) != 0) throw corrupt();
    for (std::size_t at = 0; at < bytes_.size(); at += sizeof(Real)) {
      Real value{};
      std::memcpy(&value, bytes_.data() + at, sizeof(Real));
      list.push_back(value);
    }
  }

  static Error corrupt() {
    return {"the ONNX data is corrupt", "export or download the model again"};
  }

 private:
  static constexpr unsigned varint_type = 0;
  static constexpr unsigned fixed64_type = 1;
  static constexpr unsigned bytes_type = 2;
  static constexpr unsigned fixed32_type = 5;

  static Error cut_off(std::uint64_t missing) {
    return {
        "the file is cut off: at least " + std::to_string(missing) + " more bytes should follow",
        "download or copy the file again"};
  }

  static std::uint64_t varint(std::string_view& text) {
    const char* at = text.data();
    try {
      const std::uint64_t value = protozero::decode_varint(&at, at + text.size());
      text.remove_prefix(static_cast<std::size_t>(at - text.data()));
      return value;
    } catch (const protozero::end_of_buffer_exception&) {
      throw cut_off(1);
    } catch (const protozero::exception&) {
      throw corrupt();
    }
  }

  std::string_view rest_;
  std::string_view bytes_;
  std::uint64_t tag_ = 0;
  std::uint64_t number_ = 0;
  unsigned type_ = 0;
};

}  // namespace ridgeline::onnx
