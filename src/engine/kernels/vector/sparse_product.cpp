// The microkernel for a sparse A. No two rows share a load of B, so a tile is one row of many vectors.
#include "engine/kernels/vector/entry_points.h"
#include "engine/kernels/vector/vector.h"

namespace redpoll::kernels::RP_ISA {
namespace {

// Their pointers just fit the integer registers.
constexpr int kMostVectors = 9;

template <int kVectors>
HWY_NOINLINE void sum_picks(const SparseProduct& p, const Block* vectors) {
  const float* b[kVectors];
  RP_UNROLL for (int v = 0; v < kVectors; ++v) b[v] = as_base(p.b + vectors[v].a);
  for (const SparseRow* row = p.rows; row != p.rows + p.row_count; ++row) {
    Vector sums[kVectors];
    RP_UNROLL for (Vector& sum : sums) sum = zero();
    const Pick* const end = p.picks + row->end;
    for (const Pick* pick = p.picks + row->first; pick != end; ++pick) {
      const Vector weight = splat(pick->weight);
      RP_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] =
          hn::MulAdd(load(b[v] + pick->start), weight, sums[v]);
    }
    // One by one, since they may overlap.
    float* c = p.c + row->target;
    RP_UNROLL for (int v = 0; v < kVectors; ++v) Whole().store(load(c + vectors[v].b) + sums[v],
                                                               c + vectors[v].b);
  }
}

}  // namespace

void sparse_product(const SparseProduct& product) {
  for (Index first = 0, size = 0; first < product.vector_count; first += size) {
    size = next_piece(product.vector_count - first, kMostVectors);
    with_group_of<kMostVectors>(size,
                                [&]<class G>(G) { sum_picks<G::kSize>(product, product.vectors + first); });
  }
}

}  // namespace redpoll::kernels::RP_ISA
