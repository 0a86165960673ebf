// The one microkernel: broadcast A, load B along its columns, and keep a tile of C in registers.
#include "kernels/vector/entry_points.h"
#include "kernels/vector/epilogue.h"

#define RP_UNROLL _Pragma("GCC unroll 32")

namespace redpoll::kernels::RP_ISA {
namespace {

// The most rows of a tile that is 1, 2, ... vectors wide. A tile, a row of B and one value of A must fit the
// vector registers; eight accumulators hide the latency of a multiply-add; and past eight rows their
// pointers do not fit the integer registers.
#if HWY_TARGET == HWY_AVX3
constexpr int kMostRows[] = {8, 8, 8, 6};
#elif HWY_TARGET == HWY_NEON
constexpr int kMostRows[] = {8, 8, 6, 5};  // g++ 12 spills 6 x 4
#else
constexpr int kMostRows[] = {8, 6};
#endif
constexpr int kMostVectors = sizeof(kMostRows) / sizeof(int);

// If all of B is this small it stays in the first-level cache, whatever order the tiles come in.
constexpr Index kResidentFloats = 6 * 1024;

HWY_INLINE Index start_of(const Rows& rows, Index row) {
  return rows.table != nullptr ? rows.table[row] : row * rows.stride;
}

template <int kRows, int kVectors>
class Tile {
 public:
  HWY_INLINE Tile(const Product& product, Index row, Index column)
      : p_(product), row_(row), column_(column) {}

  HWY_INLINE void accumulate() {
    const float* a[kRows];
    RP_UNROLL for (int r = 0; r < kRows; ++r) a[r] = p_.a + start_of(p_.a_rows, row_ + r);
    each([&](Vector& sum, int /*r*/, int /*v*/) RP_INLINE { sum = zero(); });
    const Index a_step = p_.a_step;
    const Index b_step = p_.b_step;
    const Block* block = p_.blocks;
    const Block* const last = block + p_.block_count;
    do {
      Index k = block->a;
      const float* b = p_.b + column_ + block->b;
      Index left = p_.depth;
      do {
        Vector across[kVectors];
        RP_UNROLL for (int v = 0; v < kVectors; ++v) across[v] = load(b + v * kLanes);
        each([&](Vector& sum, int r, int v) RP_INLINE { sum = hn::MulAdd(splat(a[r][k]), across[v], sum); });
        k += a_step;
        b += b_step;
      } while (--left != 0);
    } while (++block != last);
  }

  // Stage by stage, so that each flag is tested once, and so that no load waits on a store to the row before.
  HWY_INLINE void finish() {
    RP_UNROLL for (int r = 0; r < kRows; ++r) starts_[r] = start_of(p_.c_rows, row_ + r) + column_;
    const Epilogue& epilogue = p_.epilogue;
    if (const float* bias = epilogue.bias) {
      each([&](Vector& sum, int /*r*/, int v) RP_INLINE { sum = sum + load(bias + column_ + v * kLanes); });
    }
    if (epilogue.addend != nullptr)
      combine(epilogue.addend, [](Vector sum, Vector x) RP_INLINE { return sum + x; });
    if (epilogue.relu) each([](Vector& sum, int /*r*/, int /*v*/) RP_INLINE { sum = relu(sum); });
    if (epilogue.gate != nullptr)
      combine(epilogue.gate, [](Vector sum, Vector by) RP_INLINE { return gate(sum, by); });
    if (epilogue.sgd != nullptr) descend(*epilogue.sgd, epilogue.velocity);
    store(p_.c);
  }

 private:
  template <class Visitor>
  HWY_INLINE void each(Visitor visit) {
    RP_UNROLL for (int r = 0; r < kRows; ++r) {
      RP_UNROLL for (int v = 0; v < kVectors; ++v) visit(sums_[r][v], r, v);
    }
  }

  template <class Operation>
  HWY_INLINE void combine(const float* other, Operation operation) {
    each([&](Vector& sum, int r, int v)
             RP_INLINE { sum = operation(sum, load(other + starts_[r] + v * kLanes)); });
  }

  HWY_INLINE void store(float* to) {
    each([&](Vector& sum, int r, int v) RP_INLINE {
      if (v + 1 < kVectors) Whole().store(sum, to + starts_[r] + v * kLanes);
    });
    const Index last = (kVectors - 1) * kLanes;
    const auto store_last = [&](auto lanes) RP_INLINE {
      RP_UNROLL for (int r = 0; r < kRows; ++r) lanes.store(sums_[r][kVectors - 1], to + starts_[r] + last);
    };
    const Index left = p_.columns - column_ - last;
    if (kLanes == 1 || left >= kLanes) {
      store_last(Whole());
    } else {
      store_last(Part(left));
    }
  }

  // Turns the gradient into the next weights. Nesterov's form would need a second tile, and is not fused.
  HWY_INLINE void descend(const SgdStep& step, float* velocity) {
    const Descent descent(step);
    if (step.weight_decay != 0)
      combine(p_.c, [&](Vector g, Vector w) RP_INLINE { return descent.decayed(g, w); });
    if (velocity != nullptr) {
      combine(velocity, [&](Vector g, Vector old) RP_INLINE { return descent.accelerated(g, old); });
      store(velocity);
    }
    combine(p_.c, [&](Vector direction, Vector w) RP_INLINE { return descent.stepped(w, direction); });
  }

  const Product& p_;
  Index row_;
  Index column_;
  Index starts_[kRows];
  Vector sums_[kRows][kVectors];
};

template <int kRows, int kVectors>
HWY_NOINLINE void run_tiles(const Product& shared, Index row, Index tiles, Index column) {
  const Product product = shared;  // a copy that no store to C can alias
  for (; tiles > 0; --tiles, row += kRows) {
    Tile<kRows, kVectors> tile(product, row, column);
    tile.accumulate();
    tile.finish();
  }
}

// `count` pieces of `size` from `start`.
struct Pieces {
  Index start;
  Index size;
  Index count;
};

template <int kRows = 1, int kVectors = 1>
HWY_INLINE void run_tiles_of(const Product& product, const Pieces& rows, Index column, Index vectors) {
  if constexpr (kVectors < kMostVectors) {
    if (vectors > kVectors) return run_tiles_of<1, kVectors + 1>(product, rows, column, vectors);
  }
  if constexpr (kRows < kMostRows[kVectors - 1]) {
    if (rows.size > kRows) return run_tiles_of<kRows + 1, kVectors>(product, rows, column, kVectors);
  }
  run_tiles<kRows, kVectors>(product, rows.start, rows.count, column);
}

// Cuts `total` into the fewest pieces of at most `most`, as evenly as can be: 10 rows go as 5 + 5, since the
// tile of 4 in 6 + 4 would starve the multipliers.
struct EvenCut {
  Pieces runs[2];

  HWY_INLINE EvenCut(Index total, Index most) {
    const Index count = (total + most - 1) / most;
    const Index size = total / count;
    const Index larger = total % count;
    runs[0] = {0, size + 1, larger};
    runs[1] = {larger * (size + 1), size, count - larger};
  }

  template <class Visitor>
  HWY_INLINE void for_each(Visitor visit) const {
    for (const Pieces& run : runs) {
      for (Index i = 0; i < run.count; ++i) visit(run.start + i * run.size, run.size);
    }
  }
};

HWY_NOINLINE void run_panel(const Product& product, const Pieces& rows, Index first_vector, Index vectors) {
  if (rows.count > 0) run_tiles_of(product, rows, first_vector * kLanes, vectors);
}

}  // namespace

void product(const Product& product) {
  const EvenCut panels((product.columns + kLanes - 1) / kLanes, kMostVectors);
  const Index widest = panels.runs[panels.runs[0].count > 0 ? 0 : 1].size;
  const EvenCut bands(product.rows, kMostRows[widest - 1]);
  const bool has_panels = panels.runs[0].count + panels.runs[1].count > 1;
  if (has_panels && product.block_count * product.depth * product.columns <= kResidentFloats) {
    // Band by band, so that C streams through in address order.
    bands.for_each([&](Index row, Index rows) {
      panels.for_each([&](Index first, Index vectors) {
        run_panel(product, {row, rows, 1}, first, vectors);
      });
    });
  } else {
    panels.for_each([&](Index first, Index vectors) {
      for (const Pieces& rows : bands.runs) run_panel(product, rows, first, vectors);
    });
  }
}

double spin_multiply_add(Index turns) {
  constexpr int kChains = 12;  // more than latency times width on any processor, and within 16 registers
  volatile float opaque = 0.5F;
  const Vector factor = splat(opaque);
  Vector chains[kChains];
  for (Vector& chain : chains) chain = splat(opaque);
  for (Index turn = 0; turn < turns; ++turn) {
    RP_UNROLL for (Vector& chain : chains) chain = hn::MulAdd(chain, factor, factor);
  }
  for (const Vector& chain : chains) opaque = sum_of_lanes(chain);
  return 2.0 * kChains * kLanes * static_cast<double>(turns);
}

}  // namespace redpoll::kernels::RP_ISA
