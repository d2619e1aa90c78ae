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

  /// What comes before a field's payload. A varint has none, and is all head.
  struct Head {
    std::uint64_t tag = 0;
    unsigned type = 0;
    std::uint64_t number = 0;  ///< Of a varint.
    std::uint64_t length = 0;  ///< Of the payload.
    std::size_t size = 0;      ///< Its own.
  };

  /// Of the field that `start` begins with, in a message that has `left` bytes from there.
  static Head head(std::string_view start, std::uint64_t left) {
    std::string_view rest = start;
    const std::uint64_t key = varint(rest);
    Head head{.tag = key >> 3U, .type = static_cast<unsigned>(key & 7U)};
    if (head.tag == 0) throw corrupt();
    if (head.type == varint_type) {
      head.number = varint(rest);
    } else if (head.type == bytes_type) {
      head.length = varint(rest);
    } else if (head.type == fixed32_type || head.type == fixed64_type) {
      head.length = head.type == fixed32_type ? 4 : 8;
    } else {
      throw corrupt();
    }
    head.size = start.size() - rest.size();
    if (head.length > left - head.size) throw cut_off(head.length - (left - head.size));
    return head;
  }

  bool next() {
    if (rest_.empty()) return false;
    head_ = head(rest_, rest_.size());
    bytes_ = {rest_.data() + head_.size, static_cast<std::size_t>(head_.length)};
    rest_.remove_prefix(head_.size + bytes_.size());
    return true;
  }

  std::uint64_t tag() const { return head_.tag; }

  std::int64_t integer() const {
    if (head_.type != varint_type) throw corrupt();
    return static_cast<std::int64_t>(head_.number);
  }
  std::string_view bytes() const {
    if (head_.type != bytes_type) throw corrupt();
    return bytes_;
  }

  /// A repeated field, packed or not.
  template <typename List>
  void append_integers(List& list) const {
    using Item = typename List::value_type;
    if (head_.type != bytes_type) return list.push_back(static_cast<Item>(integer()));
    for (std::string_view packed = bytes_; !packed.empty();) {
      list.push_back(static_cast<Item>(static_cast<std::int64_t>(varint(packed))));
    }
  }
  template <typename Real, typename List>
  void append_reals(List& list) const {
    if (head_.type == varint_type || bytes_.size() % sizeof(Real) != 0) throw corrupt();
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
  Head head_;
};

}  // namespace ridgeline::onnx
