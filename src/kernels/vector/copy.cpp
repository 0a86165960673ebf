// Copying a matrix between any two layouts.
#include "kernels/vector/entry_points.h"
#include "kernels/vector/vector.h"

namespace redpoll::kernels::RP_ISA {
namespace {

// Unzipping the pairs of rows log2(lanes) times transposes a square of any vector width.
HWY_INLINE void transpose_square([[maybe_unused]] Vector (&rows)[kLanes]) {
#if HWY_TARGET != HWY_SCALAR
#pragma GCC unroll 4
  for (Index round = 1; round < kLanes; round *= 2) {
    Vector next[kLanes];
    for (Index i = 0; i < kLanes / 2; ++i) {
      next[i] = hn::ConcatEven(kTag, rows[2 * i + 1], rows[2 * i]);
      next[i + kLanes / 2] = hn::ConcatOdd(kTag, rows[2 * i + 1], rows[2 * i]);
    }
    for (Index i = 0; i < kLanes; ++i) rows[i] = next[i];
  }
#endif
}

// The source runs along the rows and the target along the columns.
void transpose(const float* from, const Matrix& layout, float* to, Index to_row) {
  const Index from_column = layout.strides.column;
  for_each_vector(layout.columns, [&](Index column, auto lanes) RP_INLINE {
    const Index last_column = layout.columns - 1;
    for (Index row = 0; row < layout.rows; row += kLanes) {
      Vector square[kLanes];
#pragma GCC unroll 16
      for (Index i = 0; i < kLanes; ++i)
        square[i] = load(from + smaller(column + i, last_column) * from_column + row);
      transpose_square(square);
      const Index rows = layout.rows - row;
#pragma GCC unroll 16
      for (Index i = 0; i < kLanes; ++i) {
        if (i < rows) lanes.store(square[i], to + (row + i) * to_row + column);
      }
    }
  });
}

}  // namespace

void copy(const float* from, const Matrix& layout, float* to, Strided to_strides) {
  const Index columns = layout.columns;
  const Strided strides = layout.strides;
  const bool fills_vectors = to_strides.column == 1;
  if (fills_vectors && strides.column > 1 && strides.row == 1)
    return transpose(from, layout, to, to_strides.row);
  for (Index row = 0; row < layout.rows; ++row) {
    const float* source = from + row * strides.row;
    float* target = to + row * to_strides.row;
    if (fills_vectors && strides.column == 1) {
      for_each_vector(columns,
                      [&](Index i, auto lanes) RP_INLINE { lanes.store(load(source + i), target + i); });
    } else if (fills_vectors && strides.column == 0) {
      const Vector repeated = splat(*source);
      for_each_vector(columns, [&](Index i, auto lanes) RP_INLINE { lanes.store(repeated, target + i); });
    } else {
      for (Index i = 0; i < columns; ++i) target[i * to_strides.column] = source[i * strides.column];
    }
  }
}

}  // namespace redpoll::kernels::RP_ISA
