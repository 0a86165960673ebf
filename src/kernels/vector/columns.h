// Reducing down the columns of a matrix.
#pragma once

#include "kernels/vector/vector.h"

namespace redpoll::kernels::RP_ISA {

struct Adding {
  static HWY_INLINE Vector identity() { return zero(); }
  static HWY_INLINE Vector combine(Vector a, Vector b) { return a + b; }
};

struct Maximizing {
  static HWY_INLINE Vector identity() { return splat(-kInfinity); }
  static HWY_INLINE Vector combine(Vector a, Vector b) { return maximum(a, b); }
};

/// Combines `term(row, column)` of every row into `out[column]`.
template <class Combining, class Term>
HWY_INLINE void reduce_columns(Index rows, Index columns, float* out, Term term) {
  // A block of rows is swept across before the next. Its partial result also keeps rounding errors small.
  constexpr Index kBlock = 128;
  constexpr Index kChains = 4;  // independent, to hide latency
  for (Index first = 0; first < rows; first += kBlock) {
    const Index end = smaller(first + kBlock, rows);
    for_each_vector(columns, [&](Index column, auto lanes) RP_INLINE {
      Vector chains[kChains];
      for (Vector& chain : chains) chain = Combining::identity();
      Index row = first;
      for (; row + kChains <= end; row += kChains) {
        for (Index i = 0; i < kChains; ++i) chains[i] = Combining::combine(chains[i], term(row + i, column));
      }
      for (; row < end; ++row) chains[0] = Combining::combine(chains[0], term(row, column));
      const Vector block = Combining::combine(Combining::combine(chains[0], chains[1]),
                                              Combining::combine(chains[2], chains[3]));
      lanes.store(Combining::combine(load(out + column), block), out + column);
    });
  }
}

}  // namespace redpoll::kernels::RP_ISA
