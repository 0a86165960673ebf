// Sums and maxima.
#include "engine/kernels/vector/entry_points.h"
#include "engine/kernels/vector/vector.h"

namespace redpoll::kernels::RP_ISA {
namespace {

struct Adding {
  static HWY_INLINE Vector identity() { return zero(); }
  static HWY_INLINE Vector combine(Vector a, Vector b) { return a + b; }
};

struct Maximizing {
  static HWY_INLINE Vector identity() { return splat(-kInfinity); }
  static HWY_INLINE Vector combine(Vector a, Vector b) { return maximum(a, b); }
};

HWY_INLINE Vector maximum_of(const float* x, Index count) {
  Vector best = splat(-kInfinity);
  for_each_vector(
      count, [&](Index i, auto lanes) RP_INLINE { best = maximum(best, lanes.or_else(load(x + i), best)); });
  return hn::AllFalse(kTag, hn::IsNaN(best)) ? hn::MaxOfLanes(kTag, best) : splat(__builtin_nanf(""));
}

template <class Combining>
HWY_NOINLINE void reduce_columns(const float* x, Index rows, Index columns, Index stride, float* out) {
  // All columns of a block of rows are done before the next block. Its partial result keeps rounding errors
  // small. Rows that are far apart get smaller blocks, since many would fall on the same few sets of the
  // cache.
  const Index block_rows = stride <= 64 ? 64 : 16;
  constexpr Index kChains = 4;  // independent, to hide latency
  for (Index first = 0; first < rows; first += block_rows) {
    const Index end = smaller(first + block_rows, rows);
    for (Index column = 0; column < columns; column += kLanes) {
      Vector chains[kChains];
      RP_UNROLL for (Vector& chain : chains) chain = Combining::identity();
      const float* at = x + first * stride + column;
      Index row = first;
      for (; row + kChains <= end; row += kChains, at += kChains * stride) {
        RP_UNROLL for (Index i = 0; i < kChains; ++i) chains[i] =
            Combining::combine(chains[i], load(at + i * stride));
      }
      for (; row < end; ++row, at += stride) chains[0] = Combining::combine(chains[0], load(at));
      const Vector block = Combining::combine(Combining::combine(chains[0], chains[1]),
                                              Combining::combine(chains[2], chains[3]));
      const Vector total[] = {Combining::combine(load(out + column), block)};
      store_each(
          total, out, [&](int /*i*/) RP_INLINE { return column; }, columns - column);
    }
  }
}

// Few columns would waste lanes, so `kLanes` rows at a time are read as one.
constexpr Index kMaxFoldedColumns = 32;

void sum_folded_columns(const float* x, Index rows, Index columns, float* out) {
  const Index width = columns * kLanes;
  float folded[(kMaxFoldedColumns + 1) * kLanes] = {};
  reduce_columns<Adding>(x, rows / kLanes, width, width, folded);
  reduce_columns<Adding>(folded, kLanes, columns, columns, out);
  reduce_columns<Adding>(x + rows / kLanes * width, rows % kLanes, columns, columns, out);
}

}  // namespace

void reduce_each_row(Reduction kind, const float* x, const Matrix& layout, float* out, Index out_stride) {
  for (Index row = 0; row < layout.rows; ++row, x += layout.strides.row, out += out_stride) {
    if (kind == Reduction::kSum) {
      *out += sum_over(layout.columns, [&](Index i) RP_INLINE { return load(x + i); });
    } else {
      *out = hn::GetLane(maximum(splat(*out), maximum_of(x, layout.columns)));
    }
  }
}

void reduce_each_column(Reduction kind, const float* x, const Matrix& layout, float* out) {
  const Index columns = layout.columns;
  if (kind != Reduction::kSum)
    return reduce_columns<Maximizing>(x, layout.rows, columns, layout.strides.row, out);
  const bool is_narrow =
      columns % kLanes != 0 && columns <= kMaxFoldedColumns && layout.strides.row == columns;
  if (is_narrow && layout.rows >= 16 * kLanes) return sum_folded_columns(x, layout.rows, columns, out);
  reduce_columns<Adding>(x, layout.rows, columns, layout.strides.row, out);
}

}  // namespace redpoll::kernels::RP_ISA
