#include "ridgeline/graph/repeats.hpp"

#include <algorithm>
#include <unordered_map>

namespace ridgeline {

std::vector<Repeat> find_repeats(std::span<const std::uint64_t> items,
                                 const std::vector<bool>& may_start) {
  // A block's length is the distance to a later item like its first. Blocks hold few such items.
  constexpr int most_candidates = 32;
  constexpr std::size_t longest_block = 2048;
  std::vector<std::size_t> next_alike(items.size(), items.size());
  std::unordered_map<std::uint64_t, std::size_t> latest;
  for (std::size_t i = items.size(); i-- > 0;) {
    const auto [entry, fresh] = latest.emplace(items[i], i);
    if (!fresh) next_alike[i] = std::exchange(entry->second, i);
  }
  std::vector<Repeat> repeats;
  for (std::size_t begin = 0; begin < items.size();) {
    Repeat best{begin, 1, 1};
    std::size_t other = may_start.empty() || may_start[begin] ? next_alike[begin] : items.size();
    for (int tried = 0;
         tried < most_candidates && other < items.size() && other - begin <= longest_block;
         ++tried) {
      const std::size_t length = other - begin;
      if (best.count == 1 || length % best.length != 0 || length >= best.length * best.count) {
        const auto later = items.subspan(other);
        const auto matched = static_cast<std::size_t>(
            std::ranges::mismatch(later, items.subspan(begin)).in1 - later.begin());
        const std::size_t count = 1 + matched / length;
        if (count > 1 && length * count > best.length * best.count) best = {begin, length, count};
      }
      other = next_alike[other];
    }
    repeats.push_back(best);
    begin += best.length * best.count;
  }
  return repeats;
}

}  // namespace ridgeline
