// How a tensor's elements are laid out in memory. Strides count elements, and an axis of size 1 always has
// stride 0, so that equal layouts have equal strides.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/tensor.h"

namespace redpoll {

using Strides = std::vector<int64_t>;
/// Axes from outermost to innermost.
using AxisOrder = std::vector<int64_t>;

AxisOrder row_major_order(size_t rank);
AxisOrder order_of(const Strides& strides);
Strides dense_strides(const Shape& shape, const AxisOrder& order);
Strides row_major_strides(const Shape& shape);

/// The strides with which the same memory reads as `wanted`, if there are any.
std::optional<Strides> reshaped_strides(const Shape& shape, const Strides& strides, const Shape& wanted);

/// Nested loops, outermost first, that walk several tensors together.
struct LoopNest {
  Shape sizes;
  std::vector<Strides> strides;  // per tensor

  /// The fewest loops that visit `shape` in `order`.
  static LoopNest over(const Shape& shape, const std::vector<Strides>& strides, const AxisOrder& order);

  /// One loop, taken out of a nest.
  struct Loop {
    int64_t size = 1;
    Strides strides;  // per tensor
  };
  Loop take(size_t loop);
  /// Removes the innermost loop. If none is left, gives a loop of one iteration.
  Loop take_innermost();

  /// Calls `visit(offsets)` for each iteration, with an offset for each of the first `kTensors` tensors.
  template <size_t kTensors, class Visitor>
  void for_each(Visitor&& visit) const {
    const size_t tensors = std::min(kTensors, strides.size());
    std::array<int64_t, kTensors> offsets{};
    std::array<int64_t, kMaxLoops> counters;
    std::fill_n(counters.begin(), sizes.size(), 0);
    while (true) {
      visit(offsets);
      size_t loop = sizes.size();
      for (; loop > 0 && ++counters[loop - 1] == sizes[loop - 1]; --loop) {
        counters[loop - 1] = 0;
        for (size_t t = 0; t < tensors; ++t) offsets[t] -= (sizes[loop - 1] - 1) * strides[t][loop - 1];
      }
      if (loop == 0) return;
      for (size_t t = 0; t < tensors; ++t) offsets[t] += strides[t][loop - 1];
    }
  }

 private:
  // Each loop has at least two iterations, and a tensor has fewer than 2^31 elements, each of at most two
  // 32-bit words.
  static constexpr size_t kMaxLoops = 32;
};

}  // namespace redpoll
