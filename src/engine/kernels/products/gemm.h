// GEMM's blocking: cutting a matrix product of any size into calls of the micro-kernels, so that each finds
// its operands in cache.
//
// The depth (K) is cut into slabs (BLIS's KC), the rows of A into blocks (MC), and the columns of B into
// panels (NR), which are packed where that pays. The micro-kernel computes one tile of C in registers.
#pragma once

#include "engine/kernels/context.h"

namespace redpoll::kernels {

/// A whole product: a Product whose B may have any strides, and whose blocks may be a grid.
struct Gemm {
  Product product{};
  Index b_column = 1;                       // B's column stride
  BlockGrid grid = {{1, 0, 0}, {1, 0, 0}};  // the blocks, if `product.blocks` is null
  /// Use the dot-product micro-kernel. Its epilogue has no optimiser, and with a table of C's rows only an
  /// addend.
  bool by_dots = false;
  bool transposes_a = false;  // see `consider_transposing_a`
  bool streams = false;       // B is too large for the cache, and few rows use it

  /// A plain matrix product, without its addresses; see `at`.
  static Gemm of_matrices(const Loops& loops, Index rows, Index depth, Index columns, Strided a, Strided b,
                          Index c_row);

  /// The methods round differently, so this is settled for the whole product, before threads divide it.
  /// `b_floats` is the size of the tensor that B is part of.
  void choose_method(const Loops& loops, Index b_floats);

  /// If A is column-major, a tile takes a few floats from each of many cache lines. If enough panels will
  /// read it, A is packed transposed first. Returns the scratch that this takes, beside `packing_floats`.
  Index consider_transposing_a(const Loops& loops);

  Gemm at(const float* a, const float* b, float* c, const Epilogue& epilogue = {}) const;
  Gemm only_rows(Range rows) const;
  Gemm only_columns(Range columns) const;
};

/// Rows of a panel of B that lie far apart fall on few sets of the cache. With this many rows of A to use the
/// panel, packing it is cheaper. With fewer, only a column-major B is packed.
constexpr Index kMinPackedRows = 64;

/// The scratch that `multiply` needs for a product of at most this size.
Index packing_floats(const Loops& loops, Index depth, Index columns);

void multiply(const Loops& loops, const Gemm& gemm, float* scratch);

}  // namespace redpoll::kernels
