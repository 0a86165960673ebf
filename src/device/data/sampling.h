// Drawing without replacement, at a cost that depends on the draws and not on the population.
#pragma once

#include <cstdint>
#include <unordered_map>

#include "base/random.h"
#include "base/result.h"

namespace redpoll {

/// The numbers 0 to `count - 1` in a random order: a Fisher-Yates shuffle that stores only what it has moved.
class LazyShuffle {
 public:
  LazyShuffle(int64_t count, RandomKey key) : random_(key), remaining_(count) {}

  int64_t remaining() const { return remaining_; }

  int64_t next() {
    RP_CHECK(remaining_ > 0);
    const auto index = static_cast<int64_t>(random_.below(static_cast<uint64_t>(remaining_--)));
    const int64_t drawn = at(index);
    moved_[index] = at(remaining_);
    return drawn;
  }

 private:
  int64_t at(int64_t index) const {
    const auto found = moved_.find(index);
    return found == moved_.end() ? index : found->second;
  }

  Random random_;
  int64_t remaining_;
  std::unordered_map<int64_t, int64_t> moved_;
};

}  // namespace redpoll
