// Kernels do all their planning when they are built, from layouts like these; a call only computes.
#pragma once

#include "base/strides.h"
#include "engine/kernels/loops.h"

namespace redpoll::kernels {

/// Elements are floats, or 64-bit integers.
struct Layout {
  Shape shape;
  Strides strides;
  bool integer = false;
};

/// The same epilogue for results that start `place` elements and `column` columns further on.
inline Epilogue advanced(Epilogue epilogue, Index place, Index column) {
  if (epilogue.bias != nullptr) epilogue.bias += column;
  if (epilogue.addend != nullptr) epilogue.addend += place;
  if (epilogue.gate != nullptr) epilogue.gate += place;
  return epilogue;
}

inline Index pieces_of(Index total, Index size) { return (total + size - 1) / size; }
inline Index round_up(Index count, Index multiple) { return pieces_of(count, multiple) * multiple; }
/// A pitch of an odd number of lines, so that rows spread over the cache.
inline Index in_odd_lines(Index floats) { return (pieces_of(floats, kLineFloats) | 1) * kLineFloats; }
/// The size of the fewest equal pieces of `total`, each at most `most`.
inline Index even_piece(Index total, Index most) {
  return total <= most ? total : pieces_of(total, pieces_of(total, most));
}

/// Sets a matrix to zero.
inline void clear(const Loops& loops, float* to, Index rows, Index columns, Index row_stride) {
  const float zero = 0;
  if (row_stride == columns) return loops.copy(&zero, {1, rows * columns, {0, 0}}, to, {0, 1});
  loops.copy(&zero, {rows, columns, {0, 0}}, to, {row_stride, 1});
}

}  // namespace redpoll::kernels
