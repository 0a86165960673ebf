// Counter-based random numbers: the n-th number depends on a key and n alone, so nothing is shared between
// threads or devices. Not for secrets.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

namespace redpoll {

/// Names one stream. Derive one per use: `RandomKey(seed).with(device).with(version).with("shuffle")`.
class RandomKey {
 public:
  explicit RandomKey(uint64_t seed = 0);

  RandomKey with(uint64_t part) const;
  RandomKey with(std::string_view part) const;
  /// The 64 bits at `counter` in this stream.
  uint64_t at(uint64_t counter) const;

 private:
  uint64_t bits_;
};

/// Draws from one stream. Its distributions are our own, since the standard library's differ between
/// platforms.
class Random {
 public:
  explicit Random(RandomKey key) : key_(key) {}

  uint64_t bits() { return key_.at(counter_++); }
  /// In [0, 1).
  double uniform();
  /// In [0, bound), without bias.
  uint64_t below(uint64_t bound);
  double normal();

  template <class T>
  void shuffle(std::span<T> items) {
    for (size_t rest = items.size(); rest > 1; --rest) std::swap(items[rest - 1], items[below(rest)]);
  }

 private:
  RandomKey key_;
  uint64_t counter_ = 0;
};

}  // namespace redpoll
