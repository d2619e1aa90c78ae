#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace ridgeline {

/// `count` back-to-back copies of the `length` items from `begin`.
struct Repeat {
  std::size_t begin;
  std::size_t length;
  std::size_t count;
  bool operator==(const Repeat&) const = default;
};

/// Covers `items` from left to right with the repeats that reach furthest. An item in no repeat
/// has a `Repeat` of its own, with a count of 1. `may_start` says where a repeat may begin; if it
/// is empty, anywhere. Takes time linear in the items.
std::vector<Repeat> find_repeats(std::span<const std::uint64_t> items,
                                 const std::vector<bool>& may_start = {});

/// Mixes `value` into a hash.
constexpr std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15U;
  return hash ^ hash >> 29U;
}

}  // namespace ridgeline
