#include "engine/kernels/products/gemm.h"

#include <array>

namespace redpoll::kernels {
namespace {

// A deep product goes in slabs, each added to C. A slab's panel of B stays in cache, and the rounding error
// grows with the slab and not with the whole depth: uncut, a 3 x 3 x 256 convolution errs 3.5 times as much
// as PyTorch's. At this depth, loading and storing a tile of C costs about 1%, and a 3 x 3 x 32 filter just
// fits.
constexpr Index kMaxSlabDepth = 288;
// Every panel of B reads the same block of A, which should stay in half of a small L2 cache.
constexpr Index kBlockFloats = 64 * 1024;
// A slab of B this small stays in the L1 cache without packing.
constexpr Index kResidentFloats = 6 * 1024;
// A larger B does not stay in a small L2 cache. It is streamed in short slabs, each prefetched during the one
// before.
constexpr Index kCachedFloats = 128 * 1024;
constexpr Index kStreamedFloats = 12 * 1024;
constexpr Index kMinStreamedDepth = 32;
// A transposed block of A has this many rows, and is made if this many panels will read it.
constexpr Index kTransposedRows = 128;
constexpr Index kMinTransposingPanels = 4;
// Summing a dot product's lanes costs as much as transposing this much of a column of B.
constexpr Index kDepthPerDot = 12;
// With more rows, A would not stay in the L1 cache.
constexpr Index kMaxDotRows = 32;

Index block_count(const Gemm& c) {
  return c.product.blocks != nullptr ? c.product.block_count : c.grid.down.count * c.grid.across.count;
}

void run_dots(const Loops& loops, const Gemm& c) {
  const Product& whole = c.product;
  Product slab = whole;
  slab.b_step = c.b_column;
  slab.prefetch.rows = c.streams ? 1 : 0;
  const Index limit = kMaxSlabDepth * loops.lanes;
  for (Index first = 0; first < whole.depth; first += limit) {
    slab.a = whole.a + first;
    slab.b = whole.b + first;
    slab.depth = std::min(limit, whole.depth - first);
    loops.dot_product(slab);
    slab.epilogue.addend = whole.c;
  }
  Epilogue rest = whole.epilogue;
  rest.addend = nullptr;
  if (whole.c_rows.table == nullptr)
    loops.finish(rest, whole.c, whole.rows, whole.columns, whole.c_rows.stride);
}

using Offsets = std::array<int32_t, kMaxSlabDepth>;

// Lists the offset in one operand of each k of a slab.
void list_steps(const Product& slab, int32_t Block::*operand, Index step, Offsets& offsets) {
  int32_t* next = offsets.data();
  for (Index i = 0; i < slab.block_count; ++i) {
    for (Index k = 0, at = slab.blocks[i].*operand; k < slab.depth; ++k, at += step)
      *next++ = static_cast<int32_t>(at);
  }
}

// Packs B a panel at a time, and uses each at once, while it is still in cache.
void run_packed(const Loops& loops, const Product& slab, const Gemm& c, float* scratch) {
  const Index depth = slab.block_count * slab.depth;
  std::array<Block, kMaxSlabDepth> blocks;
  Offsets offsets;
  Product panel = slab;
  panel.b = scratch;
  panel.blocks = blocks.data();
  if (c.transposes_a) {
    float* transposed = scratch + packing_floats(loops, depth, slab.columns);
    list_steps(slab, &Block::a, slab.a_step, offsets);
    loops.pack_as_columns(slab.a, offsets.data(), depth, slab.rows, transposed, odd_line_pitch(depth));
    panel.a = transposed;
    panel.a_rows.stride = odd_line_pitch(depth);
    panel.a_step = panel.block_count = 1;
    panel.depth = depth;
  }
  if (c.b_column == 1) list_steps(slab, &Block::b, slab.b_step, offsets);
  for (Index column = 0; column < slab.columns; column += panel.columns) {
    const Index left = slab.columns - column;
    panel.columns = left <= loops.panel + loops.lanes ? left : loops.panel;
    panel.b_step = round_up(panel.columns, loops.lanes);
    panel.c = slab.c + column;
    panel.epilogue = advanced(slab.epilogue, column, column);
    for (Index i = 0; i < panel.block_count; ++i)
      blocks[i] = {c.transposes_a ? 0 : slab.blocks[i].a,
                   static_cast<int32_t>(i * slab.depth * panel.b_step)};
    const float* b = slab.b + column * c.b_column;
    if (c.b_column == 1) {
      loops.pack_rows(b, offsets.data(), depth, panel.columns, scratch, panel.b_step);
    } else {
      RP_CHECK(slab.block_count == 1);
      loops.copy(b + slab.blocks->b, {depth, panel.columns, {slab.b_step, c.b_column}}, scratch,
                 {panel.b_step, 1});
    }
    // Prefetch the next panel, if its rows are evenly spaced.
    const Index next = slab.block_count == 1 ? std::min(left - panel.columns, loops.panel) : 0;
    const float* start = b + slab.blocks->b + panel.columns * c.b_column;
    panel.prefetch = c.b_column == 1 ? Prefetch{start, next > 0 ? depth : 0, next, slab.b_step}
                                     : Prefetch{start, next, depth, c.b_column};
    loops.product(panel);
  }
}

void run_slab(const Loops& loops, const Product& slab, const Gemm& c, float* scratch) {
  const bool lies_across = c.b_column != 1 && slab.columns > 1;
  const bool is_scattered = slab.b_step > loops.panel + loops.lanes &&
                            slab.block_count * slab.depth * slab.b_step > kResidentFloats;
  if (lies_across || c.transposes_a || (is_scattered && slab.rows >= kMinPackedRows))
    return run_packed(loops, slab, c, scratch);
  loops.product(slab);
}

void run_slabs(const Loops& loops, const Gemm& c, Index slab_blocks, Index slab_depth, float* scratch) {
  const Product& whole = c.product;
  const Index count = block_count(c);
  std::array<Block, kMaxSlabDepth> of_grid;
  Index down = 0;
  Index across = 0;
  Product slab = whole;
  const float* addend = whole.epilogue.addend;
  for (Index block = 0; block < count; block += slab_blocks) {
    slab.block_count = std::min(slab_blocks, count - block);
    slab.blocks = whole.blocks != nullptr ? whole.blocks + block : of_grid.data();
    for (Index i = 0; i < slab.block_count && whole.blocks == nullptr; ++i) {
      of_grid[i] = {static_cast<int32_t>(down * c.grid.down.a + across * c.grid.across.a),
                    static_cast<int32_t>(down * c.grid.down.b + across * c.grid.across.b)};
      if (++across < c.grid.across.count) continue;
      across = 0;
      ++down;
    }
    for (Index first = 0; first < whole.depth; first += slab_depth) {
      slab.a = whole.a + first * whole.a_step;
      slab.b = whole.b + first * whole.b_step;
      slab.depth = std::min(slab_depth, whole.depth - first);
      const bool is_last = block + slab_blocks >= count && first + slab_depth >= whole.depth;
      RP_CHECK(is_last || whole.epilogue.optimizer == nullptr);  // C holds weights, and no partial sums
      slab.epilogue = is_last ? whole.epilogue : Epilogue{};
      slab.epilogue.addend = addend;
      if (c.streams)
        slab.prefetch = {slab.b + slab.depth * slab.b_step, slab.depth, slab.columns, slab.b_step};
      run_slab(loops, slab, c, scratch);
      addend = whole.c;
    }
  }
}

}  // namespace

Gemm Gemm::of_matrices(const Loops& loops, Index rows, Index depth, Index columns, Strided a, Strided b,
                       Index c_row) {
  Gemm c{{.rows = rows,
          .columns = columns,
          .depth = depth,
          .a_rows = {nullptr, a.row},
          .c_rows = {nullptr, c_row},
          .a_step = a.column,
          .b_step = b.row},
         b.column};
  c.choose_method(loops, depth * columns);
  return c;
}

void Gemm::choose_method(const Loops& loops, Index b_floats) {
  const Product& p = product;
  const bool few_rows = p.rows <= kMaxDotRows && p.depth >= kDepthPerDot * p.rows;
  const bool few_columns = 2 * p.columns <= loops.lanes && p.depth >= 4 * loops.lanes;
  streams = p.rows < kMinPackedRows && b_floats > kCachedFloats;
  by_dots = p.blocks == nullptr && block_count(*this) == 1 && p.a_step == 1 && p.b_step == 1 &&
            (few_rows || few_columns);
}

Index Gemm::consider_transposing_a(const Loops& loops) {
  const Product& p = product;
  const Index depth = std::min(block_count(*this) * p.depth, kMaxSlabDepth);
  transposes_a = p.a_rows.table == nullptr && p.a_rows.stride == 1 && p.rows >= kMinPackedRows &&
                 depth >= kMinPackedRows && p.columns >= kMinTransposingPanels * loops.panel;
  return transposes_a ? std::min(p.rows, kTransposedRows) * odd_line_pitch(depth) : 0;
}

Gemm Gemm::at(const float* a, const float* b, float* c, const Epilogue& epilogue) const {
  Gemm located = *this;
  located.product.a = a;
  located.product.b = b;
  located.product.c = c;
  located.product.epilogue = epilogue;
  return located;
}

Gemm Gemm::only_rows(Range rows) const {
  Gemm part = *this;
  Product& p = part.product;
  p.rows = rows.size();
  if (p.a_rows.table != nullptr) {
    p.a_rows.table += rows.first;
  } else {
    p.a += rows.first * p.a_rows.stride;
  }
  if (p.c_rows.table != nullptr) {
    p.c_rows.table += rows.first;
  } else {
    p.c += rows.first * p.c_rows.stride;
    p.epilogue = advanced(p.epilogue, rows.first * p.c_rows.stride, 0);
  }
  return part;
}

Gemm Gemm::only_columns(Range columns) const {
  Gemm part = at(product.a, product.b + columns.first * b_column, product.c + columns.first,
                 advanced(product.epilogue, columns.first, columns.first));
  part.product.columns = columns.size();
  return part;
}

Index packing_floats(const Loops& loops, Index depth, Index columns) {
  return std::min(depth, kMaxSlabDepth) * std::min(round_up(columns, loops.lanes), loops.panel + loops.lanes);
}

void multiply(const Loops& loops, const Gemm& gemm, float* scratch) {
  const Product& whole = gemm.product;
  if (whole.rows <= 0 || whole.columns <= 0) return;
  const Index count = block_count(gemm);
  if (count == 0 || whole.depth == 0) {
    Product only_epilogue = whole;
    only_epilogue.block_count = 0;
    return loops.product(only_epilogue);
  }
  if (gemm.by_dots) return run_dots(loops, gemm);

  const bool streams = gemm.streams && gemm.b_column == 1;
  const Index max_depth = streams ? std::clamp(kStreamedFloats / std::max<Index>(whole.b_step, 1),
                                               kMinStreamedDepth, kMaxSlabDepth)
                                  : kMaxSlabDepth;
  const Index slab_depth = even_block(whole.depth, max_depth);
  const Index slab_blocks = even_block(count, kMaxSlabDepth / slab_depth);
  const Index rows =
      even_block(whole.rows, gemm.transposes_a ? kTransposedRows : kBlockFloats / (slab_blocks * slab_depth));
  if (rows == whole.rows) return run_slabs(loops, gemm, slab_blocks, slab_depth, scratch);
  for (Index row = 0; row < whole.rows; row += rows)
    run_slabs(loops, gemm.only_rows({row, std::min(row + rows, whole.rows)}), slab_blocks, slab_depth,
              scratch);
}

}  // namespace redpoll::kernels
