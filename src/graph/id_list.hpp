#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <stdexcept>
#include <utility>
#include <vector>

namespace ridgeline {

/// A list of tensor or node numbers with the interface of `std::vector`, which holds up to four
/// without allocating. Nodes have three such lists, and the heap would be most of their cost.
class IdList {
 public:
  using value_type = std::uint32_t;
  using iterator = value_type*;
  using const_iterator = const value_type*;

  IdList() = default;
  IdList(std::initializer_list<value_type> ids) { insert(end(), ids.begin(), ids.end()); }
  IdList(const std::vector<value_type>& ids) { insert(end(), ids.begin(), ids.end()); }
  IdList(const IdList& other) { insert(end(), other.begin(), other.end()); }
  IdList(IdList&& other) noexcept { swap(other); }
  IdList& operator=(IdList other) noexcept {
    swap(other);
    return *this;
  }
  ~IdList() {
    if (is_spilled()) delete[] store_.heap;
  }
  operator std::vector<value_type>() const { return {begin(), end()}; }

  value_type* data() { return is_spilled() ? store_.heap : store_.local; }
  const value_type* data() const { return is_spilled() ? store_.heap : store_.local; }
  iterator begin() { return data(); }
  iterator end() { return data() + size_; }
  const_iterator begin() const { return data(); }
  const_iterator end() const { return data() + size_; }
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  value_type& operator[](std::size_t i) { return data()[checked(i)]; }
  const value_type& operator[](std::size_t i) const { return data()[checked(i)]; }
  value_type back() const { return (*this)[size() - 1]; }

  void reserve(std::size_t wanted) {
    if (wanted <= capacity_) return;
    const std::size_t capacity = std::max<std::size_t>(wanted, 2 * capacity_);
    auto* heap = new value_type[capacity];
    std::copy(begin(), end(), heap);
    if (is_spilled()) delete[] store_.heap;
    store_.heap = heap;
    capacity_ = static_cast<std::uint32_t>(capacity);
  }
  void push_back(value_type id) {
    reserve(size() + 1);
    data()[size_++] = id;
  }
  /// The range may not be part of this list.
  template <std::forward_iterator It>
  void insert(const_iterator at, It first, It last) {
    const auto place = at - begin();
    const auto old_size = size();
    reserve(old_size + static_cast<std::size_t>(std::distance(first, last)));
    for (; first != last; ++first) data()[size_++] = *first;
    std::rotate(begin() + place, begin() + old_size, end());
  }
  void insert(const_iterator at, value_type id) { insert(at, &id, &id + 1); }
  /// Keeps the first `size` items.
  void truncate(std::size_t size) { size_ = std::min(size_, static_cast<std::uint32_t>(size)); }
  void clear() { size_ = 0; }

  bool operator==(const IdList& other) const { return std::ranges::equal(*this, other); }

 private:
  static constexpr std::uint32_t local_capacity = 4;

  bool is_spilled() const { return capacity_ > local_capacity; }
  std::size_t checked(std::size_t i) const {
    if (i >= size_) throw std::out_of_range("a node lacks an operand that its op needs");
    return i;
  }
  void swap(IdList& other) noexcept {
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
    std::swap(store_, other.store_);
  }

  std::uint32_t size_ = 0;
  std::uint32_t capacity_ = local_capacity;
  union {
    value_type local[local_capacity];
    value_type* heap;
  } store_{};
};

}  // namespace ridgeline
