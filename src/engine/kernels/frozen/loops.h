// The vector loops for products with frozen weights, and their arguments. They have a table of their own,
// since processors with the same float instructions differ in their integer ones. As in kernels/loops.h, all
// is plain data.
//
// An integer product rounds each block of 64 inputs to 8 bits under one scale, sums that block exactly in
// int32, and adds the scaled sums in float32. base/packing.h describes the weights.
#pragma once

#include "engine/kernels/loops.h"

namespace redpoll::kernels {

/// base/packing.h's `kTileSide`: the depth of a block, and the width of a panel.
constexpr Index kTile = 64;

enum class TileFormat : uint8_t { kBFloat16, kInt8, kInt4 };

/// The tiles that make one panel, in the order of the depth.
struct Tiles {
  const uint8_t* first;  // null for none
  Index stride;          // these two in bytes
  Index bytes;
  Index count;
  TileFormat format;
  bool backward;  // the depth runs along the weight's rows
};

/// The float operand of a product, and what is done to each of its blocks first.
struct FrozenInputs {
  const float* x;
  Index rows;
  Index stride;
  Index columns;  // zeros follow, up to a whole block
  bool rotates;
  const float* scales;  // one for each column, or null
};

/// Where one panel's sums go, and what is done to them on the way, in this order.
struct FrozenResults {
  float* c;
  Index stride;
  Index columns;        // at most `kTile`
  const float* scales;  // one for each column, or null
  bool rotates;
  const float* row_terms;     // added, unless null
  const float* column_terms;  // factors of those, or null for ones
  Epilogue epilogue;
};

struct IntegerProduct {
  const void* bands;  // from `round_rows`
  Index rows;
  Index blocks;
  const uint8_t* panel;  // from `pack_panel`
  FrozenResults results;
  Tiles next;  // prefetched meanwhile
};

struct FrozenLoops {
  const char* name;
  Index band_rows;    // the rows that a register tile has
  Index block_bytes;  // of one rounded block of a band
  Index panel_bytes;  // of one packed tile

  void (*round_rows)(const FrozenInputs&, void* bands);
  /// Returns `panel`, or the tiles themselves if they need no change.
  const uint8_t* (*pack_panel)(const Tiles&, uint8_t* panel);
  void (*integer_product)(const IntegerProduct&);

  // The same product in floats, around `Loops::product`.
  void (*copy_rows)(const FrozenInputs&, float* to);
  /// Gives 64 x 64 floats, with a row for each of the weight's columns.
  void (*widen_tile)(const uint8_t* tile, TileFormat, float* to);
  void (*finish_rows)(const FrozenResults&, const float* sums, Index first_row, Index rows);

  /// Each row's dot product with `weights`, or with null its sum.
  void (*weigh_rows)(const FrozenInputs&, const float* weights, float* sums);

  /// Runs nothing but integer dot products, to measure the peak. Returns the count of operations.
  double (*spin_dot_products)(Index iterations);
};

}  // namespace redpoll::kernels
