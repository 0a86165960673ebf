// Room for what a table's cells point to. std::pmr would do, but macOS has it only from version 14.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

namespace redpoll {

/// Hands out runs of elements, which stay where they are for as long as it lives.
template <class Element>
class CellStorage {
 public:
  std::span<Element> allocate(size_t count) {
    if (count > free_.size()) {
      const size_t size = std::min(blocks_.empty() ? kFirstBlock : 2 * blocks_.back().size(), kLargestBlock);
      free_ = blocks_.emplace_back(std::max(count, size));
    }
    const std::span<Element> run = free_.first(count);
    free_ = free_.subspan(count);
    return run;
  }

 private:
  static constexpr size_t kFirstBlock = 1 << 10;
  static constexpr size_t kLargestBlock = 1 << 20;

  std::vector<std::vector<Element>> blocks_;
  std::span<Element> free_;  // of the last block
};

}  // namespace redpoll
