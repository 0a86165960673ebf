// The micro-kernel for a sparse A. No two rows share a load of B, so a tile is one row of many vectors.
#include "engine/kernels/vector/entry_points.h"
#include "engine/kernels/vector/vector.h"

namespace redpoll::kernels::RP_ISA {
namespace {

// Their pointers just fit the integer registers.
constexpr int kMaxVectors = 9;

template <int kVectors>
HWY_NOINLINE void sum_entries(const SparseProduct& p, const Block* vectors) {
  const float* b[kVectors];
  RP_UNROLL for (int v = 0; v < kVectors; ++v) b[v] = as_base(p.b + vectors[v].a);
  for (const SparseRow* row = p.rows; row != p.rows + p.row_count; ++row) {
    Vector sums[kVectors];
    RP_UNROLL for (Vector& sum : sums) sum = zero();
    const SparseEntry* const end = p.entries + row->end;
    for (const SparseEntry* entry = p.entries + row->first; entry != end; ++entry) {
      const Vector weight = splat(entry->weight);
      RP_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] =
          hn::MulAdd(load(b[v] + entry->start), weight, sums[v]);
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
    size = next_block(product.vector_count - first, kMaxVectors);
    with_group_of<kMaxVectors>(size,
                               [&]<class G>(G) { sum_entries<G::kSize>(product, product.vectors + first); });
  }
}

}  // namespace redpoll::kernels::RP_ISA
