// Written from the xxHash specification, since stored plans need a value that never changes.
#include "ridgeline/core/hash.hpp"

#include <array>
#include <bit>
#include <cstring>

#include "ridgeline/core/format.hpp"

namespace ridgeline {
namespace {

constexpr std::array<std::uint64_t, 5> xxh_primes{0x9E3779B185EBCA87U, 0xC2B2AE3D27D4EB4FU,
                                                  0x165667B19E3779F9U, 0x85EBCA77C2B2AE63U,
                                                  0x27D4EB2F165667C5U};

template <typename Word>
std::uint64_t take_word(std::string_view& bytes) {
  static_assert(std::endian::native == std::endian::little);
  Word word{};
  std::memcpy(&word, bytes.data(), sizeof word);
  bytes.remove_prefix(sizeof word);
  return word;
}

std::uint64_t xxh_round(std::uint64_t lane, std::uint64_t word) {
  return std::rotl(lane + word * xxh_primes[1], 31) * xxh_primes[0];
}

}  // namespace

std::string hash_of(std::string_view bytes) {
  const auto& [p1, p2, p3, p4, p5] = xxh_primes;
  const std::size_t size = bytes.size();
  std::uint64_t hash = p5;
  if (size >= 32) {
    std::array<std::uint64_t, 4> lanes{p1 + p2, p2, 0, -p1};
    while (bytes.size() >= 32) {
      for (std::uint64_t& lane : lanes) lane = xxh_round(lane, take_word<std::uint64_t>(bytes));
    }
    hash = std::rotl(lanes[0], 1) + std::rotl(lanes[1], 7) + std::rotl(lanes[2], 12) +
           std::rotl(lanes[3], 18);
    for (const std::uint64_t lane : lanes) hash = (hash ^ xxh_round(0, lane)) * p1 + p4;
  }
  hash += size;
  while (bytes.size() >= 8)
    hash = std::rotl(hash ^ xxh_round(0, take_word<std::uint64_t>(bytes)), 27) * p1 + p4;
  if (bytes.size() >= 4)
    hash = std::rotl(hash ^ take_word<std::uint32_t>(bytes) * p1, 23) * p2 + p3;
  while (!bytes.empty()) hash = std::rotl(hash ^ take_word<std::uint8_t>(bytes) * p5, 11) * p1;
  hash = (hash ^ hash >> 33U) * p2;
  hash = (hash ^ hash >> 29U) * p3;
  return fmt::format("{:016x}", hash ^ hash >> 32U);
}

}  // namespace ridgeline
