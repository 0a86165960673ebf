// Copying a matrix between any two layouts.
#include "engine/kernels/vector/blocks.h"
#include "engine/kernels/vector/entry_points.h"
#include "engine/kernels/vector/rows.h"

namespace redpoll::kernels::RP_ISA {
namespace {

#if HWY_TARGET != HWY_SCALAR
// Block `j` of the vector is four floats from `from + starts[4 * j]`.
template <size_t kWidth>
HWY_INLINE auto load_blocks(const float* from, const Index* starts) {
  const hn::FixedTag<float, kWidth> tag;
  if constexpr (kWidth == 4) {
    return hn::LoadU(tag, from + *starts);
  } else {
    return hn::Combine(tag, load_blocks<kWidth / 2>(from, starts + kWidth / 2),
                       load_blocks<kWidth / 2>(from, starts));
  }
}

// The source is column-major and the target row-major. The loads gather 128-bit blocks from four columns
// apart, which leaves only cheap shuffles within blocks. Few columns get a narrower vector.
template <size_t kWidth>
void transpose(const float* from, const Matrix& shared, const int32_t* column_starts, float* to,
               Index to_row) {
  const Matrix layout = shared;
  if constexpr (kWidth > 4) {
    if (2 * layout.columns <= Index{kWidth})
      return transpose<kWidth / 2>(from, layout, column_starts, to, to_row);
  }
  // Their lines stay in the L1 cache until the next columns fill them.
  constexpr Index kBandRows = 128;
  const hn::FixedTag<float, kWidth> tag;
  for (Index band = 0; band < layout.rows; band += kBandRows) {
    const Index end = smaller(band + kBandRows, layout.rows);
    for (Index column = 0; column < layout.columns; column += kWidth) {
      const Index columns = layout.columns - column;
      Index starts[kWidth];
      RP_UNROLL for (Index i = 0; i < Index{kWidth}; ++i) starts[i] =
          start_of({column_starts, layout.strides.column}, column + smaller(i, columns - 1));
      for (Index row = band; row < end; row += 4) {
        hn::Vec<decltype(tag)> x[4];
        RP_UNROLL for (int i = 0; i < 4; ++i) x[i] = load_blocks<kWidth>(from + row, starts + i);
        transpose_blocks(tag, x);
        float* target = to + row * to_row + column;
        if (columns >= Index{kWidth} && row + 4 <= end) {
          RP_UNROLL for (int i = 0; i < 4; ++i) hn::StoreU(x[i], tag, target + i * to_row);
          continue;
        }
        RP_UNROLL for (int i = 0; i < 4; ++i) {
          if (row + i >= end) break;
          if (columns >= Index{kWidth}) {
            hn::StoreU(x[i], tag, target + i * to_row);
          } else {
            store_first(tag, x[i], target + i * to_row, columns);
          }
        }
      }
    }
  }
}

// Two or three planes to and from pixels, as for colour images and channel shuffles. Returns the pixels done.
Index interleave(const float* from, Index plane, Index planes, Index pixels, float* to) {
  Index i = 0;
  for (; i + kLanes <= pixels; i += kLanes) {
    if (planes == 2) {
      hn::StoreInterleaved2(load(from + i), load(from + plane + i), kTag, to + 2 * i);
    } else {
      hn::StoreInterleaved3(load(from + i), load(from + plane + i), load(from + 2 * plane + i), kTag,
                            to + 3 * i);
    }
  }
  return i;
}

Index deinterleave(const float* from, Index plane, Index planes, Index pixels, float* to) {
  Index i = 0;
  for (; i + kLanes <= pixels; i += kLanes) {
    Vector x[3];
    if (planes == 2) {
      hn::LoadInterleaved2(kTag, from + 2 * i, x[0], x[1]);
    } else {
      hn::LoadInterleaved3(kTag, from + 3 * i, x[0], x[1], x[2]);
      Whole().store(x[2], to + 2 * plane + i);
    }
    Whole().store(x[0], to + i);
    Whole().store(x[1], to + plane + i);
  }
  return i;
}

void transpose_any(const float* from, Matrix layout, float* to, Index to_row) {
  if (layout.columns <= 3 && to_row == layout.columns) {
    const Index done = interleave(from, layout.strides.column, layout.columns, layout.rows, to);
    from += done;
    to += done * to_row;
    layout.rows -= done;
  } else if (layout.rows <= 3 && layout.strides.column == layout.rows) {
    const Index done = deinterleave(from, to_row, layout.rows, layout.columns, to);
    from += done * layout.rows;
    to += done;
    layout.columns -= done;
  }
  if (layout.rows > 0 && layout.columns > 0) transpose<kLanes>(from, layout, nullptr, to, to_row);
}
#endif

template <class Source>
HWY_INLINE void fill_rows(Index rows, Index columns, float* to, Index to_row, Source source) {
  for (Index row = 0; row < rows; ++row, to += to_row) {
    for_each_vector(columns, [&](Index i, auto lanes) RP_INLINE { lanes.store(source(row, i), to + i); });
  }
}

}  // namespace

void copy(const float* from, const Matrix& layout, float* to, Strided to_strides) {
  const Index rows = layout.rows;
  const Index columns = layout.columns;
  const Strided strides = layout.strides;
  if (to_strides.column == 1 && columns > 1) {
    if (strides.column == 1) {
      return fill_rows(rows, columns, to, to_strides.row,
                       [&](Index row, Index i) RP_INLINE { return load(from + row * strides.row + i); });
    }
    if (strides.column == 0) {
      return fill_rows(rows, columns, to, to_strides.row,
                       [&](Index row, Index /*i*/) RP_INLINE { return splat(from[row * strides.row]); });
    }
#if HWY_TARGET != HWY_SCALAR
    if (strides.row == 1) return transpose_any(from, layout, to, to_strides.row);
#endif
  }
  for (Index row = 0; row < rows; ++row, from += strides.row, to += to_strides.row) {
    for (Index i = 0; i < columns; ++i) to[i * to_strides.column] = from[i * strides.column];
  }
}

void pack_rows(const float* from, const int32_t* starts, Index rows, Index columns, float* to, Index pitch) {
  const auto pack = [&](Index width) RP_INLINE {
    for (Index row = 0; row < rows; ++row, to += pitch) {
      const float* source = from + starts[row];
#pragma GCC unroll 4
      for (Index i = 0; i < width; i += kLanes) Whole().store(load(source + i), to + i);
    }
  };
  constexpr Index kUsual = kPanelVectors * kLanes;
  columns == kUsual ? pack(kUsual) : pack(columns);
}

void pack_as_columns(const float* from, const int32_t* starts, Index rows, Index columns, float* to,
                     Index pitch) {
#if HWY_TARGET == HWY_SCALAR
  for (Index row = 0; row < rows; ++row) copy(from + starts[row], {columns, 1, {1, 0}}, to + row, {pitch, 0});
#else
  transpose<kLanes>(from, {columns, rows, {}}, starts, to, pitch);
#endif
}

}  // namespace redpoll::kernels::RP_ISA
