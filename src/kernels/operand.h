// Kernels do all their planning when they are built, from layouts like these; a call only computes.
#pragma once

#include "base/strides.h"
#include "kernels/loops.h"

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
  if (epilogue.velocity != nullptr) epilogue.velocity += place;
  return epilogue;
}

inline Index round_up(Index count, Index multiple) { return (count + multiple - 1) / multiple * multiple; }

/// The only block of a product that has just one.
inline constexpr Block kWholeDepth = {0, 0};

/// Floats in a cache line. Pieces of scratch start on one.
constexpr Index kLineFloats = 16;

}  // namespace redpoll::kernels
