#include "engine/kernels/frozen/product.h"

namespace redpoll::kernels {
namespace {

// The tiles in a slab of the depth. The results pass through memory once for each slab.
constexpr Index kIntegerSlabTiles = 24;
constexpr Index kFloatSlabTiles = 8;
// Every panel reads the whole operand of a block of rows, which should stay in half of the L2 cache. But each
// block reads and packs the weights again.
constexpr Index kOperandFloats = 112 * 1024;
// Threads divide the rows if each gets this many, and otherwise the columns.
constexpr Index kMinShareRows = 96;

}  // namespace

FrozenProduct::FrozenProduct(const FrozenArithmetic& arithmetic, const Packing& packing, bool backward,
                             Index rows)
    : gemm_(arithmetic, packing, backward),
      centred_(packing.centred),
      rows_(rows),
      slab_tiles_(
          even_block(gemm_.depth_tiles(), gemm_.in_integers() ? kIntegerSlabTiles : kFloatSlabTiles)) {
  const Index band = gemm_.band_rows();
  block_rows_ =
      band * even_block(ceil_div(rows, band), kOperandFloats / gemm_.operand_floats(band, slab_tiles_));
}

Scratch FrozenProduct::scratch() const {
  return {.per_thread = round_up(block_rows_, kLineFloats) + gemm_.operand_floats(block_rows_, slab_tiles_) +
                        gemm_.scratch_floats(block_rows_, slab_tiles_)};
}

void FrozenProduct::operator()(const float* x, const std::byte* weight, float* c, const Epilogue& epilogue,
                               const KernelContext& context) const {
  const Index depth = gemm_.depth();
  const Index outputs = gemm_.outputs();
  // In 64 bits, since the count of multiply-adds may not fit in 32.
  const auto cost = static_cast<Index>(
      std::min<int64_t>(int64_t{rows_} * depth * outputs / (4 * kMultiplyAddsPerMove), kMaxElements));
  context.split(cost, [&](const Share& share) {
    const bool by_rows = rows_ >= share.count * kMinShareRows;
    const Range rows = by_rows ? share.of(rows_, gemm_.band_rows()) : Range{0, rows_};
    const Range tiles = by_rows ? Range{0, gemm_.output_tiles()} : share.of(gemm_.output_tiles());
    if (tiles.empty()) return;
    float* terms = share.scratch;
    float* operand = terms + round_up(block_rows_, kLineFloats);
    float* scratch = operand + gemm_.operand_floats(block_rows_, slab_tiles_);
    for (Index row = rows.first; row < rows.end; row += block_rows_) {
      const Index count = std::min(block_rows_, rows.end - row);
      const Index start = row * outputs + tiles.first * kTile;
      const Epilogue last = advanced(epilogue, start, tiles.first * kTile);
      if (centred_) gemm_.weigh_rows(weight, x + row * depth, count, terms);
      for (Index first = 0; first < gemm_.depth_tiles(); first += slab_tiles_) {
        const Range slab{first, std::min(first + slab_tiles_, gemm_.depth_tiles())};
        FrozenGemm::Target target{.c = c + start, .stride = outputs};
        if (slab.end == gemm_.depth_tiles()) target.epilogue = last;
        target.epilogue.addend = first == 0 ? last.addend : target.c;
        if (centred_ && first == 0) target.row_terms = terms;
        gemm_.prepare(weight, x + row * depth + first * kTile, count, depth, slab, operand);
        gemm_.multiply(weight, operand, count, slab, tiles, target, scratch);
      }
    }
  });
}

}  // namespace redpoll::kernels
