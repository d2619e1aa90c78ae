#pragma once

#include <cstdint>
#include <vector>

#include "ridgeline/core/count.hpp"

namespace ridgeline {

/// A size that is known only once a `Step` is.
enum class Symbol : std::uint8_t {
  One,
  Tokens,  ///< New tokens, summed over the sequences.
  Sequences,
  Starts,  ///< Sequences with nothing cached: the ones that an encoder runs for.
  Images,
};

/// The kind of parallelism that splits a dimension across devices.
/// `WithinExpert` is split over the tensor-parallel devices that hold the same experts.
enum class Shard : std::uint8_t { None, Tensor, Expert, WithinExpert };

/// A constant times at most one symbol.
struct Dim {
  Dim() = default;
  Dim(Count count, Symbol times = Symbol::One) : size(count), symbol(times) {}
  template <std::integral T>
  Dim(T count) : size(count) {}

  /// `units` pieces of `unit` elements (heads, say), dealt whole to the devices. With fewer pieces
  /// than devices each device holds one.
  static Dim sharded(Count units, Count unit = 1, Shard shard = Shard::Tensor) {
    Dim dim(units * unit);
    dim.unit = unit;
    dim.shard = shard;
    return dim;
  }

  bool operator==(const Dim&) const = default;

  Count size = 1;
  Count unit = 1;
  Symbol symbol = Symbol::One;
  Shard shard = Shard::None;
};

using Shape = std::vector<Dim>;

}  // namespace ridgeline
