#include "ridgeline/onnx/encode.hpp"

#include <protozero/varint.hpp>

#include "ridgeline/core/interrupt.hpp"

namespace ridgeline::onnx {
namespace {

std::string two_varints(std::uint64_t first, std::uint64_t second) {
  std::string text;
  protozero::write_varint(std::back_inserter(text), first);
  protozero::write_varint(std::back_inserter(text), second);
  return text;
}

std::string field_head(int tag, std::size_t size) { return two_varints(8 * tag + 2, size); }

}  // namespace

std::string number_field(int tag, std::int64_t value) {
  return two_varints(8 * tag, static_cast<std::uint64_t>(value));
}

std::string bytes_field(int tag, std::string_view bytes) {
  return field_head(tag, bytes.size()).append(bytes);
}

void Rope::add_view(std::string_view part) {
  parts_.push_back(part);
  size_ += part.size();
}

void Rope::add_field(int tag, std::string_view outside, std::string more) {
  add(field_head(tag, outside.size() + more.size()));
  add_view(outside);
  add(std::move(more));
}

void Rope::write(AtomicFile& file, int tag) const {
  file.write(field_head(tag, size_));
  for (const std::string_view part : parts_) stream(file, part);
}

void stream(AtomicFile& file, std::string_view bytes) {
  constexpr std::size_t step = 4 << 20;
  for (std::size_t at = 0; at < bytes.size(); at += step) {
    check_interrupt();
    file.write(bytes.substr(at, step));
    if (bytes.size() > 65536) release_pages(bytes.substr(at, step));
  }
}

}  // namespace ridgeline::onnx
