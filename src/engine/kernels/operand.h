// How a kernel's operands are described, and arithmetic for cutting work into blocks. A kernel does all its
// planning when it is constructed, from layouts; a call only computes.
#pragma once

#include "base/strides.h"
#include "engine/kernels/loops.h"

namespace redpoll::kernels {

/// An operand without its address.
struct Layout {
  Shape shape;
  Strides strides;
  DType dtype = DType::kFloat32;  // as stored: float32 or int64

  bool is_integer() const { return dtype == DType::kInt64; }
};

/// The same epilogue for results that start `offset` elements and `column` columns further on.
inline Epilogue advanced(Epilogue epilogue, Index offset, Index column) {
  if (epilogue.bias != nullptr) epilogue.bias += column;
  if (epilogue.addend != nullptr) epilogue.addend += offset;
  if (epilogue.gate != nullptr) epilogue.gate += offset;
  return epilogue;
}

inline Index ceil_div(Index total, Index size) { return (total + size - 1) / size; }
inline Index round_up(Index count, Index multiple) { return ceil_div(count, multiple) * multiple; }
/// A row pitch of an odd number of cache lines, so that the rows spread over the cache's sets.
inline Index odd_line_pitch(Index floats) { return (ceil_div(floats, kLineFloats) | 1) * kLineFloats; }
/// The block size that cuts `total` into the fewest blocks of at most `limit`, as evenly as possible.
inline Index even_block(Index total, Index limit) {
  return total <= limit ? total : ceil_div(total, ceil_div(total, limit));
}

/// Sets a matrix to zero.
inline void clear(const Loops& loops, float* to, Index rows, Index columns, Index row_stride) {
  const float zero = 0;
  if (row_stride == columns) return loops.copy(&zero, {1, rows * columns, {0, 0}}, to, {0, 1});
  loops.copy(&zero, {rows, columns, {0, 0}}, to, {row_stride, 1});
}

}  // namespace redpoll::kernels
