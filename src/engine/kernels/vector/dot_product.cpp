// The dot-product micro-kernel: vectors run along the depth, and their lanes are summed at the end. It serves
// where B is read too few times to pay for transposing it, or has too few columns to fill a vector.
#include "engine/kernels/vector/blocks.h"
#include "engine/kernels/vector/entry_points.h"
#include "engine/kernels/vector/rows.h"

namespace redpoll::kernels::RP_ISA {
namespace {

// The sums of a row fill one block. A tile, a vector of each row of A and one of B must fit the registers.
constexpr int kMaxColumns = kLanes == 1 ? 1 : 4;
constexpr int kMaxRows = kManyRegisters ? 5 : 3;

template <int kColumns>
HWY_INLINE void store_sums(const Vector (&sums)[kColumns], const float* addend, float* c, Index offset) {
#if HWY_TARGET == HWY_SCALAR
  c[offset] = hn::GetLane(sums[0]) + (addend != nullptr ? addend[offset] : 0);
#else
  const hn::FixedTag<float, 4> block;
  Vector x[4];
  RP_UNROLL for (int i = 0; i < 4; ++i) x[i] = sums[i % kColumns];
  transpose_blocks(kTag, x);
  auto totals = sum_of_blocks(kTag, (x[0] + x[1]) + (x[2] + x[3]));
  if (addend != nullptr) totals = totals + hn::LoadU(block, addend + offset);
  if constexpr (kColumns == 4) return hn::StoreU(totals, block, c + offset);
  store_first(block, totals, c + offset, kColumns);
#endif
}

template <int kRows, int kColumns>
HWY_NOINLINE void run_tile(const Product& p, Index row, Index column) {
  const float* a[kRows];
  const float* b[kColumns];
  Vector sums[kRows][kColumns];
  RP_UNROLL for (int r = 0; r < kRows; ++r) a[r] = p.a + start_of(p.a_rows, row + r);
  RP_UNROLL for (int j = 0; j < kColumns; ++j) b[j] = p.b + (column + j) * p.b_step;
  RP_UNROLL for (int i = 0; i < kRows * kColumns; ++i) sums[i / kColumns][i % kColumns] = zero();
  for_each_vector(p.depth, [&](Index k, auto lanes) RP_INLINE {
    Vector down[kRows];
    RP_UNROLL for (int r = 0; r < kRows; ++r) down[r] = lanes.or_else(load(a[r] + k), zero());
    RP_UNROLL for (int j = 0; j < kColumns; ++j) {
      const Vector across = in_register(lanes.or_else(load(b[j] + k), zero()));
      RP_UNROLL for (int r = 0; r < kRows; ++r) sums[r][j] = hn::MulAdd(down[r], across, sums[r][j]);
    }
  });
  RP_UNROLL for (int r = 0; r < kRows; ++r)
      store_sums(sums[r], p.epilogue.addend, p.c, start_of(p.c_rows, row + r) + column);
}

}  // namespace

void dot_product(const Product& product) {
  const EvenCut bands = EvenCut::at_most(kMaxRows, 0, product.rows);
  for (Index column = 0, columns = 0; column < product.columns; column += columns) {
    columns = next_block(product.columns - column, kMaxColumns);
    // Prefetch the columns two tiles ahead, which are not in cache if B is large.
    for (Index j = 2 * kMaxColumns; j < 2 * kMaxColumns + columns && product.prefetch.rows > 0; ++j) {
      for (Index k = 0; k < product.depth; k += kLineFloats)
        __builtin_prefetch(product.b + (column + j) * product.b_step + k, 0, 2);
    }
    bands.for_each_run([&](const Pieces& run) RP_INLINE {
      for (Index band = 0; band < run.count; ++band) {
        with_group_of<kMaxColumns>(columns, [&]<class Width>(Width) RP_INLINE {
          with_group_of<kMaxRows>(run.size, [&]<class Height>(Height) RP_INLINE {
            run_tile<Height::kSize, Width::kSize>(product, run.start + band * run.size, column);
          });
        });
      }
    });
  }
}

}  // namespace redpoll::kernels::RP_ISA
