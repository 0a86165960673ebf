// The loops of a normalisation whose statistics go down the columns. Each reads a few rows at a time, in
// address order, and so loads a column's coefficients once for all of them.
#include "engine/kernels/vector/entry_points.h"
#include "engine/kernels/vector/epilogue.h"

namespace redpoll::kernels::RP_ISA {
namespace {

// Calls `visit(row, column, group)` for each vector of each group of rows.
template <int kRows, class Visitor>
HWY_INLINE void for_each_tile(Index rows, Index columns, Visitor visit) {
  for_each_group<kRows, 1>(rows, [&](Index row, auto group) RP_INLINE {
    for (Index column = 0; column < columns; column += kLanes) visit(row, column, group);
  });
}

// Pairwise summation, which is both quicker and more exact than summing in sequence.
template <int kCount, int kFirst = 0, class Term>
HWY_INLINE Vector sum_of(Term term) {
  if constexpr (kCount == 1) {
    return term(kFirst);
  } else {
    return sum_of<kCount / 2, kFirst>(term) + sum_of<kCount / 2, kFirst + kCount / 2>(term);
  }
}

// Interleaved rows mislead the hardware prefetcher, so this prefetches in address order, as much as one
// column of a group uses.
template <int kRows, bool kToWrite = false>
HWY_INLINE void fetch_ahead(const float* x, Index row, Index column, Index columns) {
  constexpr Index kAhead = 512;
  const float* start = x + (row + kRows) * columns + kRows * column + kAhead;
  RP_UNROLL for (Index i = 0; i < kRows * kLanes; i += kLineFloats)
      __builtin_prefetch(start + i, int{kToWrite});
}

HWY_INLINE void put(float* totals, Index column, Index columns, Vector total) {
  const Vector one[] = {total};
  store_each(
      one, totals, [&](int /*i*/) RP_INLINE { return column; }, columns - column);
}

HWY_INLINE void add_to(float* totals, Index column, Index columns, Vector term) {
  put(totals, column, columns, load(totals + column) + term);
}

HWY_INLINE void clear(float* out, Index count) {
  __builtin_memset(out, 0, static_cast<size_t>(count) * sizeof(float));
}

}  // namespace

// The mean of squares would cancel when the mean is large. So each group's moments are taken about its own
// mean while it is in registers, and merged with those before it by Chan's formula. What rounding takes from
// a running mean is kept in `compensation`, as in Kahan's sum.
void column_moments(const float* x, Index rows, Index columns, float* means, float* squares,
                    float* compensation) {
  clear(compensation, columns);
  clear(means, columns);
  clear(squares, columns);
  for_each_group<8, 1>(rows, [&]<class G>(Index row, G) RP_INLINE {
    const float share = G::kSize / static_cast<float>(row + G::kSize);
    const Vector weight = splat(share * static_cast<float>(row));
    for (Index column = 0; column < columns; column += kLanes) {
      fetch_ahead<G::kSize>(x, row, column, columns);
      Vector values[G::kSize];
      RP_UNROLL for (int i = 0; i < G::kSize; ++i) values[i] =
          in_register(load(x + (row + i) * columns + column));
      const Vector mean =
          sum_of<G::kSize>([&](int i) RP_INLINE { return values[i]; }) * splat(1.0F / G::kSize);
      const Vector before = load(means + column);
      const Vector apart = mean - before - load(compensation + column);
      Vector square = apart * apart * weight;
      RP_UNROLL for (const Vector value : values) square = hn::MulAdd(value - mean, value - mean, square);
      const Vector step = hn::MulAdd(apart, splat(share), load(compensation + column));
      const Vector after = before + step;
      put(means, column, columns, after);
      put(compensation, column, columns, step - (after - before));
      add_to(squares, column, columns, square);
    }
  });
}

void column_gradient_sums(const ColumnNorm& of, const float* gradient, float* sums, float* dots) {
  const ColumnNorm s = of;  // a copy that no store can alias
  clear(sums, s.columns);
  clear(dots, s.columns);
  for_each_tile<8>(s.rows, s.columns, [&]<class G>(Index row, Index column, G) RP_INLINE {
    const auto offset = [&](int i) RP_INLINE { return (row + i) * s.columns + column; };
    fetch_ahead<G::kSize>(s.x, row, column, s.columns);
    fetch_ahead<G::kSize>(gradient, row, column, s.columns);
    const Vector mean = load(s.means + column);
    Vector g[G::kSize];
    RP_UNROLL for (int i = 0; i < G::kSize; ++i) g[i] = in_register(load(gradient + offset(i)));
    const Vector products =
        sum_of<G::kSize>([&](int i) RP_INLINE { return g[i] * (load(s.x + offset(i)) - mean); });
    add_to(sums, column, s.columns, sum_of<G::kSize>([&](int i) RP_INLINE { return g[i]; }));
    add_to(dots, column, s.columns, products);
  });
}

void standardize(const ColumnNorm& of, float* y, const Epilogue& epilogue) {
  const ColumnNorm s = of;
  const Epilogue own = epilogue;
  for_each_tile<4>(s.rows, s.columns, [&]<class G>(Index row, Index column, G) RP_INLINE {
    const auto offset = [&](int i) RP_INLINE { return (row + i) * s.columns + column; };
    Vector values[G::kSize];
    RP_UNROLL for (int i = 0; i < G::kSize; ++i) {
      const Vector centred = load(s.x + offset(i)) - load(s.means + column);
      values[i] = hn::MulAdd(centred, load(s.factors + column), load(s.offsets + column));
    }
    fetch_ahead<G::kSize>(s.x, row, column, s.columns);
    fetch_ahead<G::kSize, true>(y, row, column, s.columns);
    finish_column(own, values, y, offset, column, s.columns);
  });
}

void standardize_gradient(const ColumnNorm& of, const float* gradient, float* out) {
  const ColumnNorm s = of;
  for_each_tile<4>(s.rows, s.columns, [&]<class G>(Index row, Index column, G) RP_INLINE {
    const auto offset = [&](int i) RP_INLINE { return (row + i) * s.columns + column; };
    Vector values[G::kSize];
    RP_UNROLL for (int i = 0; i < G::kSize; ++i) {
      const Vector centred = load(s.x + offset(i)) - load(s.means + column);
      const Vector correction = hn::MulAdd(centred, load(s.slopes + column), load(s.offsets + column));
      values[i] = hn::MulAdd(load(gradient + offset(i)), load(s.factors + column), correction);
    }
    fetch_ahead<G::kSize>(s.x, row, column, s.columns);
    fetch_ahead<G::kSize>(gradient, row, column, s.columns);
    store_each(values, out, offset, s.columns - column);
  });
}

}  // namespace redpoll::kernels::RP_ISA
