// The results of a model's frozen prefix, kept for each example of a data set.
#pragma once

#include <span>
#include <vector>

#include "engine/runtime/executable.h"

namespace redpoll::runtime {

class PrefixCache {
 public:
  /// For examples 0 to `examples - 1`, if they fit. It takes memory at the first `store`.
  PrefixCache(int64_t examples, int64_t max_bytes) : max_bytes_(max_bytes), is_known_(examples) {}

  /// Whether the prefix has results for `count` examples, like those that it holds, and all examples' would
  /// fit.
  bool suits(const Executable& prefix, int64_t count) const;
  bool has_all(std::span<const int64_t> examples) const;
  /// From a run of the prefix on those examples.
  void store(const Executable& prefix, std::span<const int64_t> examples);
  /// As that run would give them. Valid until the next call.
  std::span<const TensorView> fetch(const Executable& prefix, std::span<const int64_t> examples);

 private:
  int64_t max_bytes_;
  std::vector<bool> is_known_;
  std::vector<Bytes> kept_;  // for each result, every example's part
  std::vector<Bytes> batch_;
  std::vector<TensorView> views_;
};

}  // namespace redpoll::runtime
