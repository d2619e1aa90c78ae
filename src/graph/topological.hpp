#pragma once

#include <cstdint>
#include <vector>

namespace ridgeline {

/// The numbers below `count`, each after those that `needs` lists for it and otherwise ascending.
/// `on_cycle` is told of an item that needs itself; if it returns, that need is dropped.
template <typename Needs, typename OnCycle>
std::vector<std::uint32_t> topological_order(std::size_t count, const Needs& needs,
                                             const OnCycle& on_cycle) {
  enum class Mark : std::uint8_t { New, Open, Done };
  std::vector<Mark> marks(count);
  std::vector<std::uint32_t> order;
  order.reserve(count);
  std::vector<std::pair<std::uint32_t, bool>> stack;  // An item, and whether its needs are met.
  for (std::uint32_t root = 0; root < count; ++root) {
    stack.emplace_back(root, false);
    while (!stack.empty()) {
      const auto [item, ready] = stack.back();
      stack.pop_back();
      if (ready) {
        marks[item] = Mark::Done;
        order.push_back(item);
      }
      if (marks[item] != Mark::New) continue;
      marks[item] = Mark::Open;
      stack.emplace_back(item, true);
      for (const std::uint32_t need : needs(item)) {
        if (marks[need] == Mark::Open) on_cycle(need);
        if (marks[need] == Mark::New) stack.emplace_back(need, false);
      }
    }
  }
  return order;
}

}  // namespace ridgeline
