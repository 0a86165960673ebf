// Finding a matrix's rows, cutting them into tiles, and walking the taps of a stencil.
#pragma once

#include "engine/kernels/vector/vector.h"

namespace redpoll::kernels::RP_ISA {

HWY_INLINE Index start_of(const Rows& rows, Index row) {
  return rows.table != nullptr ? rows.table[row] : row * rows.stride;
}

template <int kRows>
HWY_INLINE void starts_of(const Rows& rows, Index first, Index (&starts)[kRows]) {
  if (const int32_t* table = rows.table) {
    table = as_base(table + first);
    RP_UNROLL for (int r = 0; r < kRows; ++r) starts[r] = table[r];
  } else {
    Index start = first * rows.stride;
    RP_UNROLL for (int r = 0; r < kRows; ++r, start += rows.stride) starts[r] = start;
  }
}

/// `count` pieces of `size` from `start`.
struct Pieces {
  Index start;
  Index size;
  Index count;
};

/// Cuts a range into pieces as evenly as can be: 10 rows go as 5 + 5, since the tile of 4 in 6 + 4 would
/// starve the multipliers.
struct EvenCut {
  HWY_INLINE EvenCut(Index start, Index total, Index count) {
    const Index size = total / count;
    const Index larger = total % count;
    runs[0] = {start, size + 1, larger};
    runs[1] = {start + larger * (size + 1), size, count - larger};
  }

  static HWY_INLINE EvenCut at_most(Index limit, Index start, Index total) {
    return {start, total, (total + limit - 1) / limit};
  }

  template <class Visitor>
  HWY_INLINE void for_each_run(Visitor visit) const {
#pragma GCC unroll 1
    for (const Pieces& run : runs) {
      if (run.count > 0) visit(run);
    }
  }

  Pieces runs[2];
};

/// Calls `visit(a, b)` with the offsets of each tap.
template <class Visitor>
HWY_INLINE void for_each_tap(const BlockGrid& taps, Visitor visit) {
  for (Index row = 0; row < taps.down.count; ++row) {
    Index a = row * taps.down.a;
    Index b = row * taps.down.b;
    for (Index left = taps.across.count; left > 0; --left, a += taps.across.a, b += taps.across.b)
      visit(a, b);
  }
}

}  // namespace redpoll::kernels::RP_ISA
