// How tensors are stored while a plan runs: their element types, alignment and axis orders. The plan's
// buffers, the trainer's state and the kernels' operands all take their storage from here.
#pragma once

#include <vector>

#include "base/strides.h"
#include "engine/graph/type.h"

namespace redpoll::compile {

/// Buffers start on a cache line, which is also the widest vector.
constexpr int64_t kAlignment = 64;

inline int64_t aligned(int64_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

/// The type in memory of a tensor of any type, weights included: int64 for integers, and otherwise float32.
/// A boolean is the float 0 or 1, so that masks go through the float kernels.
inline DType stored_as(DType dtype) {
  return graph::computed_as(dtype) == graph::kInt ? graph::kInt : graph::kFloat;
}

inline int64_t element_bytes(DType dtype) { return static_cast<int64_t>(size_of(stored_as(dtype))); }

/// The axis order of each state, by its index. It is chosen once for a trainer, and all its plans share it.
using StateLayout = std::vector<AxisOrder>;

}  // namespace redpoll::compile
