// Cutting a product of any size into calls of the microkernels, so that each finds its operands in cache.
#pragma once

#include "engine/kernels/context.h"

namespace redpoll::kernels {

/// A Product whose B may have any strides, and whose blocks may be a grid.
struct Contraction {
  Product product{};
  Index b_column = 1;
  Grid grid = {{1, 0, 0}, {1, 0, 0}};  // stands in for `product.blocks` if that is null
  bool by_dots = false;       // then there is no stepper, and with a table of C's rows only an addend
  bool transposes_a = false;  // see `consider_transposing_a`
  bool streams = false;       // B comes from memory, and few rows use it

  /// Without its pointers.
  static Contraction of_matrices(const Loops& loops, Index rows, Index depth, Index columns, Strided a,
                                 Strided b, Index c_row);

  /// The methods round differently, so this is settled for the whole product, before threads divide it.
  /// `b_floats` is the size of the tensor that B is part of.
  void choose_method(const Loops& loops, Index b_floats);

  /// Where A runs along its rows, a tile takes a few floats from each of many cache lines. If enough panels
  /// will read it, it is transposed first; this gives the scratch that that takes, beside `packing_floats`.
  Index consider_transposing_a(const Loops& loops);

  Contraction at(const float* a, const float* b, float* c, const Epilogue& epilogue = {}) const;
  Contraction only_rows(Range rows) const;
  Contraction only_columns(Range columns) const;
};

/// The rows of a panel of B that lie far apart fall on few sets of the cache. With this many rows of A to use
/// it, packing it costs less than that does. With fewer, only a B that runs along its depth is packed.
constexpr Index kLeastPackedRows = 64;

/// The scratch that `multiply` needs for a product of at most this size.
Index packing_floats(const Loops& loops, Index depth, Index columns);

void multiply(const Loops& loops, const Contraction& contraction, float* scratch);

}  // namespace redpoll::kernels
