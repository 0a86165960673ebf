// The allocator behind buffer assignment. It only computes offsets, and owns no memory.
#pragma once

#include <cstdint>
#include <map>
#include <set>

namespace redpoll::compile {

/// A best-fit allocator over an arena that grows at its end. Neighbouring free ranges are merged.
class ArenaAllocator {
 public:
  int64_t size() const { return size_; }

  int64_t allocate(int64_t bytes) {
    const auto fit = by_length_.lower_bound({bytes, 0});
    if (fit != by_length_.end()) {
      const auto [length, start] = *fit;
      remove(start);
      if (length > bytes) insert(start + bytes, length - bytes);
      return start;
    }
    int64_t start = size_;
    if (!by_start_.empty() && by_start_.rbegin()->first + by_start_.rbegin()->second == size_) {
      start = by_start_.rbegin()->first;
      remove(start);
    }
    size_ = start + bytes;
    return start;
  }

  void release(int64_t start, int64_t bytes) {
    if (bytes == 0) return;
    if (by_start_.contains(start + bytes)) bytes += remove(start + bytes);
    auto before = by_start_.lower_bound(start);
    if (before != by_start_.begin() && (--before, before->first + before->second == start)) {
      start = before->first;
      bytes += remove(start);
    }
    insert(start, bytes);
  }

 private:
  void insert(int64_t start, int64_t length) {
    by_start_.emplace(start, length);
    by_length_.emplace(length, start);
  }

  int64_t remove(int64_t start) {
    const int64_t length = by_start_.extract(start).mapped();
    by_length_.erase({length, start});
    return length;
  }

  std::map<int64_t, int64_t> by_start_;  // the free ranges
  std::set<std::pair<int64_t, int64_t>> by_length_;
  int64_t size_ = 0;
};

}  // namespace redpoll::compile
