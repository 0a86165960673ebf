// Cutting a deep product into slabs, each added to C. A slab's panel of B stays in cache, and the rounding
// error grows with the slab and not with the whole depth: uncut, a 3 x 3 x 256 convolution errs 3.5 times as
// much as PyTorch's.
#pragma once

#include <algorithm>

#include "kernels/operand.h"

namespace redpoll::kernels {

/// Deep enough that loading and storing a tile of C costs about 1%; a 3 x 3 x 32 filter just fits.
constexpr Index kMostSlabDepth = 288;

/// The size of the fewest equal pieces of `total`, each at most `most`.
inline Index even_piece(Index total, Index most) {
  const Index pieces = (total + most - 1) / most;
  return (total + pieces - 1) / pieces;
}

/// Calls `run(slab)` for each.
template <class Run>
void for_each_slab(const Product& whole, Run run) {
  if (whole.depth * whole.block_count <= kMostSlabDepth) return run(whole);
  RP_CHECK(whole.epilogue.sgd == nullptr);  // C would hold weights, and so could not hold partial sums
  const Index depth = even_piece(whole.depth, kMostSlabDepth);
  const Index blocks = even_piece(whole.block_count, kMostSlabDepth / depth);
  Product slab = whole;
  const float* addend = whole.epilogue.addend;
  for (Index block = 0; block < whole.block_count; block += blocks) {
    slab.blocks = whole.blocks + block;
    slab.block_count = std::min(blocks, whole.block_count - block);
    for (Index first = 0; first < whole.depth; first += depth) {
      slab.a = whole.a + first * whole.a_step;
      slab.b = whole.b + first * whole.b_step;
      slab.depth = std::min(depth, whole.depth - first);
      const bool is_last = block + blocks >= whole.block_count && first + depth >= whole.depth;
      slab.epilogue = is_last ? whole.epilogue : Epilogue{};
      slab.epilogue.addend = addend;
      run(slab);
      addend = whole.c;
    }
  }
}

}  // namespace redpoll::kernels
