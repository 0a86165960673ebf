// The main GEMM micro-kernel. It keeps a tile of C in registers, and for each k adds the outer product of
// broadcast values of A and a row of a panel of B.
#include "engine/kernels/vector/entry_points.h"
#include "engine/kernels/vector/epilogue.h"
#include "engine/kernels/vector/rows.h"

namespace redpoll::kernels::RP_ISA {
namespace {

// The most rows of a tile that is 1, 2, ... vectors wide. A tile, a row of B and one value of A must fit the
// vector registers; eight accumulators hide the latency of a multiply-add; and past eight rows their
// pointers do not fit the integer registers.
#if HWY_TARGET == HWY_AVX3
constexpr int kMaxRows[] = {8, 8, 8, 6};
#elif HWY_TARGET == HWY_NEON
constexpr int kMaxRows[] = {8, 8, 6, 5};  // g++ 12 spills 6 x 4
#elif HWY_TARGET == HWY_AVX2
constexpr int kMaxRows[] = {8, 6, 4};
#else
constexpr int kMaxRows[] = {4, 4};
#endif
constexpr int kMaxVectors = sizeof(kMaxRows) / sizeof(int);

// If all of B is this small it stays in the L1 cache, whatever order the tiles come in.
constexpr Index kResidentFloats = 6 * 1024;
// Up to this depth, a fused update of the weights is bound by memory and not by arithmetic.
constexpr Index kShallow = 64;
// Rows that are finished together when C is written in address order. Every tile's height divides it, or
// nearly.
constexpr Index kBandRows = 48;
// With fewer rows, C is probably in cache.
constexpr Index kMinTallRows = 256;

// Prefetches an even share of the next panel between tiles. The hardware prefetcher does not follow a panel
// from page to page, and left to that, a product with few rows runs at a quarter of memory's speed.
class Prefetcher {
 public:
  HWY_INLINE Prefetcher(const Prefetch& prefetch, Index tiles)
      : pending_(prefetch),
        lines_(prefetch.rows > 0
                   ? prefetch.rows * (prefetch.floats + kLineFloats - 1) / kLineFloats / tiles + 1
                   : 0) {}

  HWY_INLINE void advance() {
    if (pending_.rows > 0) fetch();
  }

 private:
  HWY_NOINLINE void fetch() {
    Prefetch rest = pending_;
    Index done = done_;
    for (Index left = lines_; left > 0 && rest.rows > 0; --left) {
      __builtin_prefetch(rest.start + done, 0, 2);
      if ((done += kLineFloats) < rest.floats) continue;
      done = 0;
      rest.start += rest.stride;
      --rest.rows;
    }
    pending_ = rest;
    done_ = done;
  }

  Prefetch pending_;
  Index lines_;
  Index done_ = 0;  // of the first row
};

// The optimiser's update, for the cases that are too rare to be built into each size of tile.
HWY_NOINLINE void step_rows(const Product& p, Index row, Index rows, Index column, const float* gradient,
                            Index pitch) {
  for (Index r = 0; r < rows; ++r)
    step(*p.epilogue.optimizer, gradient + r * pitch, p.c + start_of(p.c_rows, row + r) + column,
         smaller(p.columns - column, pitch));
}

template <int kRows, int kVectors>
class Tile {
 public:
  HWY_INLINE Tile(const Product& product, Index row, Index column)
      : p_(product), row_(row), column_(column) {}

  HWY_INLINE void accumulate() {
    starts_of(p_.a_rows, row_, starts_);
    const float* a[kRows];
    RP_UNROLL for (int r = 0; r < kRows; ++r) a[r] = as_base(p_.a + starts_[r]);
    RP_UNROLL for (Vector& sum : sums_) sum = zero();
    const Index a_step = p_.a_step;
    const Index b_step = p_.b_step;
    const Block* const last = p_.blocks + p_.block_count;
    for (const Block* block = p_.blocks; block != last; ++block) {
      Index k = block->a;
      const float* b = p_.b + column_ + block->b;
      Index left = p_.depth;
      do {
        Vector across[kVectors];
        RP_UNROLL for (int v = 0; v < kVectors; ++v) across[v] = load(b + v * kLanes);
        RP_UNROLL for (int i = 0; i < kCount; ++i) sums_[i] =
            hn::MulAdd(splat(a[i / kVectors][k]), across[i % kVectors], sums_[i]);
        k += a_step;
        b += b_step;
      } while (--left != 0);
    }
  }

  HWY_INLINE void finish() {
    starts_of(p_.c_rows, row_, starts_);
    const Index left = p_.columns - column_ - (kVectors - 1) * kLanes;
    const bool is_whole = kLanes == 1 || left >= kLanes;
    if (const OptimizerStep* optimizer = p_.epilogue.optimizer) {
      // Nesterov's form would need a second tile.
      if (!is_whole || optimizer->sgd == nullptr || optimizer->sgd->nesterov) return step_unfused();
      descend(*optimizer);
    } else {
      apply(
          p_.epilogue, sums_, [&](const float* operand, int i) RP_INLINE { return at(operand, i); },
          [&](int i) RP_INLINE { return column_ + i % kVectors * kLanes; });
    }
    float* c = as_base(p_.c);
    Vector lasts[kRows];
    RP_UNROLL for (int i = 0; i < kCount; ++i) {
      if (i % kVectors + 1 < kVectors) Whole().store(sums_[i], at(c, i));
      lasts[i / kVectors] = sums_[i];
    }
    store_each(
        lasts, c + column_ + (kVectors - 1) * kLanes, [&](int r) RP_INLINE { return starts_[r]; }, left);
  }

 private:
  static constexpr int kCount = kRows * kVectors;

  template <class T>
  HWY_INLINE T* at(T* operand, int i) const {
    return as_base(operand + column_ + i % kVectors * kLanes) + starts_[i / kVectors];
  }

  HWY_INLINE void step_unfused() {
    float gradient[kCount * kLanes];
    RP_UNROLL for (int i = 0; i < kCount; ++i) Whole().store(sums_[i], gradient + i * kLanes);
    step_rows(p_, row_, kRows, column_, gradient, kVectors * kLanes);
  }

  // Fused SGD: turns the gradient into the next weights, and prefetches those of the next band.
  HWY_INLINE void descend(const OptimizerStep& optimizer) {
    const Descent descent(*optimizer.sgd);
    const auto fetch_next = [&](const float* buffer) RP_INLINE {
      RP_UNROLL for (int i = 0; i < kCount; ++i) {
        if (i % kVectors * kLanes % kLineFloats == 0)
          __builtin_prefetch(at(buffer + kRows * p_.c_rows.stride, i), 1, 2);
      }
    };
    fetch_next(p_.c);
    if (optimizer.sgd->weight_decay != 0) {
      RP_UNROLL for (int i = 0; i < kCount; ++i) sums_[i] = descent.decayed(sums_[i], load(at(p_.c, i)));
    }
    if (optimizer.first != nullptr) {
      float* velocity = optimizer.first + (p_.c - optimizer.weights);
      fetch_next(velocity);
      RP_UNROLL for (int i = 0; i < kCount; ++i) sums_[i] =
          descent.accelerated(sums_[i], load(at(velocity, i)));
      RP_UNROLL for (int i = 0; i < kCount; ++i) Whole().store(sums_[i], at(velocity, i));
    }
    RP_UNROLL for (int i = 0; i < kCount; ++i) sums_[i] = descent.stepped(load(at(p_.c, i)), sums_[i]);
  }

  const Product& p_;
  Index row_;
  Index column_;
  Index starts_[kRows];  // in A, and then in C
  Vector sums_[kCount];
};

// A call for each tile leaves all registers to it, and is cheaper than what g++ would keep across tiles.
template <int kRows, int kVectors>
HWY_NOINLINE void run_tile(const Product& __restrict product, Index row, Index column) {
  Tile<kRows, kVectors> tile(product, row, column);
  tile.accumulate();
  tile.finish();
}

// Prefetches a tile of C for writing. A tile of small depth is computed sooner than its stores could fetch
// their lines from memory, or from another core.
HWY_INLINE void prefetch_tile(const Product& p, Index row, Index rows, Index column, Index columns) {
  for (Index at = column; at < column + columns; at += kLineFloats) {
    for (Index r = row; r < row + rows; ++r) __builtin_prefetch(p.c + r * p.c_rows.stride + at, 1);
  }
}

// Runs the tiles of some panels, a band of rows at a time. `panels` is in vectors.
HWY_NOINLINE void run_panels(const Product& product, Index first_row, Index rows, Pieces panels,
                             Prefetcher& prefetcher) {
  const bool is_tall = product.c_rows.table == nullptr && product.rows >= kMinTallRows;
  EvenCut::at_most(kMaxRows[panels.size - 1], first_row, rows)
      .for_each_run([&](const Pieces bands) RP_INLINE {
        void (*tile)(const Product&, Index, Index) = nullptr;
        with_group_of<kMaxVectors>(panels.size, [&]<class Width>(Width) RP_INLINE {
          with_group_of<kMaxRows[Width::kSize - 1]>(bands.size, [&]<class Height>(Height) RP_INLINE {
            tile = run_tile<Height::kSize, Width::kSize>;
          });
        });
        for (Index band = 0, row = bands.start; band < bands.count; ++band, row += bands.size) {
          for (Index panel = 0; panel < panels.count; ++panel) {
            const Index column = (panels.start + panel * panels.size) * kLanes;
            prefetcher.advance();
            if (is_tall)
              prefetch_tile(product, row + 2 * bands.size, bands.size, column, panels.size * kLanes);
            tile(product, row, column);
          }
        }
      });
}

}  // namespace

void product(const Product& product) {
  const Index vectors = (product.columns + kLanes - 1) / kLanes;
  const Index bands = (product.rows + kMaxRows[kPanelVectors - 1] - 1) / kMaxRows[kPanelVectors - 1];
  Prefetcher prefetcher(product.prefetch, bands * (vectors > kPanelVectors ? vectors / kPanelVectors : 1));
  if (vectors <= kMaxVectors) return run_panels(product, 0, product.rows, {0, vectors, 1}, prefetcher);
  // Where a wider tile exists, it takes what is left over.
  const Index rounding = kMaxVectors > kPanelVectors ? 0 : kPanelVectors - 1;
  const EvenCut panels(0, vectors, (vectors + rounding) / kPanelVectors);
  const Index depth = product.block_count * product.depth;
  if (depth * product.columns <= kResidentFloats ||
      (product.epilogue.optimizer != nullptr && depth <= kShallow)) {
    // C streams through in address order.
    for (Index row = 0, rows = 0; row < product.rows; row += rows) {
      rows = product.rows - row < 2 * kBandRows ? product.rows - row : kBandRows;
      panels.for_each_run([&](const Pieces& run) { run_panels(product, row, rows, run, prefetcher); });
    }
  } else {
    panels.for_each_run([&](const Pieces& run) {
      for (Index i = 0; i < run.count; ++i)
        run_panels(product, 0, product.rows, {run.start + i * run.size, run.size, 1}, prefetcher);
    });
  }
}

void finish(const Epilogue& epilogue, float* c, Index rows, Index columns, Index row_stride) {
  const Epilogue own = epilogue;  // no store can alias it, so its flags stay in registers
  if (own.bias == nullptr && own.addend == nullptr && !own.relu && own.gate == nullptr) return;
  if (own.bias == nullptr && row_stride == columns) {
    columns *= rows;
    rows = 1;
  }
  for (Index row = 0; row < rows; ++row) {
    for (Index column = 0; column < columns; column += kLanes) {
      const Index offset = row * row_stride + column;
      Vector x[] = {load(c + offset)};
      finish_column(
          own, x, c, [&](int /*i*/) RP_INLINE { return offset; }, column, columns);
    }
  }
}

double spin_multiply_add(Index iterations) {
  constexpr int kChains = 12;  // more than latency times width on any processor, and within 16 registers
  volatile float opaque = 0.5F;
  const Vector factor = splat(opaque);
  Vector chains[kChains];
  RP_UNROLL for (Vector& chain : chains) chain = splat(opaque);
  for (Index iteration = 0; iteration < iterations; ++iteration) {
    RP_UNROLL for (Vector& chain : chains) chain = hn::MulAdd(chain, factor, factor);
  }
  RP_UNROLL for (const Vector& chain : chains) opaque = sum_of_lanes(chain);
  return 2.0 * kChains * kLanes * static_cast<double>(iterations);
}

}  // namespace redpoll::kernels::RP_ISA
