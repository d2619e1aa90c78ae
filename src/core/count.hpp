#pragma once

#include <compare>
#include <concepts>
#include <cstdint>
#include <string_view>
#include <utility>

namespace ridgeline {

/// A whole number from 0 to 2^63 - 1. Arithmetic that would leave that range throws `Error`.
class Count {
 public:
  constexpr Count() = default;

  template <std::integral T>
  constexpr Count(T value) : value_(static_cast<std::int64_t>(value)) {
    if (value_ < 0) out_of_range();
  }

  constexpr std::int64_t value() const { return value_; }
  constexpr double real() const { return static_cast<double>(value_); }
  constexpr explicit operator bool() const { return value_ != 0; }

  friend constexpr Count operator+(Count a, Count b) {
    if (__builtin_add_overflow(a.value_, b.value_, &a.value_)) out_of_range();
    return a;
  }
  friend constexpr Count operator*(Count a, Count b) {
    if (__builtin_mul_overflow(a.value_, b.value_, &a.value_)) out_of_range();
    return a;
  }
  friend constexpr Count operator-(Count a, Count b) { return a.value_ - b.value_; }
  friend constexpr Count operator/(Count a, Count b) { return a.value_ / b.divisor(); }
  friend constexpr Count operator%(Count a, Count b) { return a.value_ % b.divisor(); }
  constexpr Count& operator+=(Count other) { return *this = *this + other; }
  constexpr Count& operator-=(Count other) { return *this = *this - other; }
  constexpr Count& operator*=(Count other) { return *this = *this * other; }
  friend constexpr auto operator<=>(Count, Count) = default;

  /// The nearest count to a real number.
  static Count round(double value);

 private:
  [[noreturn]] static void out_of_range();
  constexpr std::int64_t divisor() const {
    if (value_ == 0) out_of_range();
    return value_;
  }

  std::int64_t value_ = 0;
};

constexpr Count ceil_div(Count a, Count b) { return a / b + (a % b ? 1 : 0); }
constexpr Count min(Count a, Count b) { return a < b ? a : b; }
constexpr Count max(Count a, Count b) { return a < b ? b : a; }

/// Reads "512", "32k" (32,768) or "1m" (1,048,576). `what` names the option in errors.
Count parse_count(std::string_view text, std::string_view what);

}  // namespace ridgeline
