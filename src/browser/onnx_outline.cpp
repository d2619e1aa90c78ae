// Field numbers are those of onnx.proto.
#include "ridgeline/browser/onnx_outline.hpp"

#include <algorithm>
#include <array>
#include <protozero/varint.hpp>

#include "ridgeline/onnx/encode.hpp"
#include "ridgeline/onnx/tensor_data.hpp"
#include "ridgeline/onnx/wire.hpp"

namespace ridgeline::browser {
namespace {

// The reader looks at no list of values that takes more.
constexpr std::int64_t largest_kept_bytes = onnx::longest_list * protozero::max_varint_length;
constexpr std::int64_t window_bytes = 1 << 16;
constexpr int deepest_message = 128;
constexpr std::uint64_t raw_data_tag = 9;

enum class Message : std::uint8_t { Model, Function, Graph, Node, Attribute, Tensor };

struct Nesting {
  Message outer;
  std::uint64_t tag;
  Message inner;
};

// The ways from a model to its tensors.
constexpr auto nestings = std::to_array<Nesting>({{Message::Model, 7, Message::Graph},
                                                  {Message::Model, 25, Message::Function},
                                                  {Message::Function, 7, Message::Node},
                                                  {Message::Graph, 1, Message::Node},
                                                  {Message::Graph, 5, Message::Tensor},
                                                  {Message::Node, 5, Message::Attribute},
                                                  {Message::Attribute, 5, Message::Tensor},
                                                  {Message::Attribute, 6, Message::Graph}});

class Outliner {
 public:
  explicit Outliner(const std::string& path) : path_(path) {}

  std::string outline(Message kind, std::int64_t at, std::int64_t end, int depth) {
    if (depth > deepest_message) throw onnx::Fields::corrupt();
    std::string kept;
    while (at < end) {
      const auto head = onnx::Fields::head(
          read(at, std::min<std::int64_t>(end - at, 2L * protozero::max_varint_length)),
          static_cast<std::uint64_t>(end - at));
      const std::int64_t start = at + static_cast<std::int64_t>(head.size);
      const auto length = static_cast<std::int64_t>(head.length);
      const auto nesting = std::ranges::find_if(
          nestings, [&](const Nesting& n) { return n.outer == kind && n.tag == head.tag; });
      const bool is_large = length > largest_kept_bytes;
      if (is_large && nesting != nestings.end()) {
        kept += onnx::bytes_field(static_cast<int>(head.tag),
                                  outline(nesting->inner, start, start + length, depth + 1));
      } else if (!is_large || kind != Message::Tensor ||
                 (head.tag == raw_data_tag && begins_as_mask(start))) {
        kept += read(at, start + length - at);
      }
      at = start + length;
    }
    return kept;
  }

 private:
  // A causal mask is told by its values: one first, and then another to the end of the row.
  bool begins_as_mask(std::int64_t at) {
    const std::string_view row = read(at, 128);
    return row.substr(0, 8) != row.substr(8, 8) && row.substr(8, 112) == row.substr(16);
  }

  // Each read of a dropped file is slow, so small ones share a window.
  std::string_view read(std::int64_t at, std::int64_t length) {
    if (at < window_start_ || at + length > window_start_ + std::ssize(window_)) {
      window_ = read_part(path_, at, static_cast<std::size_t>(std::max(length, window_bytes)));
      window_start_ = at;
    }
    return std::string_view(window_).substr(static_cast<std::size_t>(at - window_start_),
                                            static_cast<std::size_t>(length));
  }

  const std::string& path_;
  std::string window_;
  std::int64_t window_start_ = 0;
};

}  // namespace

std::string onnx_outline(const std::string& path, std::int64_t size) {
  try {
    return Outliner(path).outline(Message::Model, 0, size, 0);
  } catch (const Error& error) {
    throw error.within(path);
  }
}

}  // namespace ridgeline::browser
