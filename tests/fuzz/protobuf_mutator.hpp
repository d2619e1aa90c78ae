// Changes one field of a protobuf message and repairs the lengths around it. Plain byte mutation
// seldom gets past those, and so seldom reaches a rule with a huge size or a rewired input.
#pragma once

#include <array>
#include <cstring>
#include <map>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <random>
#include <string>
#include <vector>

namespace ridgeline::test {

class ProtobufMutator {
 public:
  std::string mutate(const std::string& message, unsigned seed) {
    random_.seed(seed);
    return change(message, 1);
  }

 private:
  struct Field {
    std::uint32_t tag;
    protozero::pbf_wire_type type;
    std::int64_t number = 0;
    std::string bytes;
  };

  // Empty if `message` is not one.
  static std::vector<Field> parse(const std::string& message) {
    using enum protozero::pbf_wire_type;
    std::vector<Field> fields;
    try {
      for (protozero::pbf_reader reader(message); reader.next();) {
        Field& field = fields.emplace_back(Field{reader.tag(), reader.wire_type()});
        if (field.type == varint) field.number = reader.get_int64();
        if (field.type == fixed32) field.number = reader.get_sfixed32();
        if (field.type == length_delimited) field.bytes = reader.get_bytes();
        if (field.type == fixed64) return {};
      }
    } catch (const protozero::exception&) {
      return {};
    }
    return fields;
  }

  static std::string write(const std::vector<Field>& fields) {
    using enum protozero::pbf_wire_type;
    std::string message;
    protozero::pbf_writer writer(message);
    for (const auto& [tag, type, number, bytes] : fields) {
      if (type == varint) writer.add_int64(tag, number);
      if (type == fixed32) writer.add_sfixed32(tag, static_cast<std::int32_t>(number));
      if (type == length_delimited) writer.add_bytes(tag, bytes);
    }
    return message;
  }

  std::size_t below(std::size_t limit) { return random_() % limit; }

  std::int64_t number() {
    if (below(3) != 0) return static_cast<std::int64_t>(below(12)) - 3;
    const auto large = static_cast<std::int64_t>((std::uint64_t{1} << below(64)) - below(2));
    return below(4) == 0 ? ~large : large;
  }

  // Something that stood at the same path in an earlier input: a name, an op type, a whole node.
  std::string exchange(const std::string& bytes, std::uint64_t path) {
    auto& seen = seen_[path % 4093];
    seen[below(seen.size())] = bytes;
    return seen[below(seen.size())];
  }

  std::string change(std::string message, std::uint64_t path) {
    std::vector<Field> fields = parse(message);
    if (fields.empty()) {
      if (message.size() < 8 || message.size() % 8 != 0) return exchange(message, path);
      const std::int64_t value = number();  // It may be the raw data of a shape.
      std::memcpy(&message[8 * below(message.size() / 8)], &value, sizeof(value));
      return message;
    }
    // Longer fields are picked more often, since they hold more.
    std::vector<std::size_t> weights;
    for (const Field& field : fields) weights.push_back(8 + field.bytes.size());
    const auto at =
        fields.begin() + std::discrete_distribution<>(weights.begin(), weights.end())(random_);
    const std::size_t choice = path == 1 ? SIZE_MAX : below(16);
    path = path * 31 + at->tag;
    if (choice == 0) {
      fields.erase(at);
    } else if (choice == 1) {
      fields.push_back(Field(*at));
    } else if (choice == 2) {
      at->bytes = exchange(at->bytes, path);
    } else if (choice == 3) {
      const Field& other = fields[below(fields.size())];
      if (other.tag == at->tag) at->bytes = other.bytes;
    } else if (at->type == protozero::pbf_wire_type::length_delimited) {
      at->bytes = change(at->bytes, path);
    } else {
      at->number = number();
    }
    return write(fields);
  }

  std::minstd_rand random_{std::random_device()()};
  std::map<std::uint64_t, std::array<std::string, 64>> seen_;
};

}  // namespace ridgeline::test
