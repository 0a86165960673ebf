// One pass through a frozen weight, for some rows and some of its tiles: `x W'` forward, or `g W` backward.
//
// Forward, the inputs are rotated as the weight was, and the results get its rows' scales. Backward, those
// scales go into the gradient before it is rounded, and the results are rotated back. So one copy of the
// weight serves both passes.
#pragma once

#include "base/packing.h"
#include "engine/kernels/context.h"
#include "engine/kernels/frozen/loops.h"
#include "engine/kernels/products/pair_loops.h"

namespace redpoll::kernels {

/// How products with frozen weights are computed.
struct FrozenArithmetic {
  const Loops* loops = nullptr;
  const FrozenLoops* frozen = nullptr;
  bool mixed = false;                // in integers, where the weight has them
  const PairLoops* pairs = nullptr;  // for attention in a mixed step of a model that has such weights
};

class FrozenGemm {
 public:
  FrozenGemm(const FrozenArithmetic& arithmetic, const Packing& packing, bool backward);

  Index depth() const { return depth_; }
  Index outputs() const { return outputs_; }
  Index depth_tiles() const { return ceil_div(depth_, kTile); }
  Index output_tiles() const { return ceil_div(outputs_, kTile); }
  bool in_integers() const { return in_integers_; }
  Index band_rows() const { return frozen_->band_rows; }

  /// The floats that `prepare` writes, and the scratch that `multiply` needs.
  Index operand_floats(Index rows, Index depth_tiles) const;
  Index scratch_floats(Index rows, Index depth_tiles) const;

  /// Makes the operand from `x`, whose first column is the first of the tiles in `depth`.
  void prepare(const std::byte* weight, const float* x, Index rows, Index stride, Range depth,
               float* operand) const;

  /// `c` and the epilogue start at the first column of the tiles in `outputs`.
  struct Target {
    float* c;
    Index stride;
    Epilogue epilogue{};
    const float* row_terms = nullptr;  // from `weigh_rows`; without them the mean row is left out
    bool leaves_rotated = false;       // backward, for a sum of many products that is rotated once
  };
  void multiply(const std::byte* weight, const float* operand, Index rows, Range depth, Range outputs,
                const Target& target, float* scratch) const;

  /// For a centred weight: how much of the mean row each row of the result gets.
  void weigh_rows(const std::byte* weight, const float* x, Index rows, float* terms) const;

 private:
  const float* floats_at(const std::byte* weight, Index offset) const;
  Tiles tiles_of(const std::byte* weight, Range depth, Index output) const;
  void widen(const std::byte* weight, Index depth, Index output, float* to, float* scratch) const;
  void multiply_floats(const std::byte* weight, const float* operand, Index rows, Range depth, Index output,
                       const FrozenResults& results, float* scratch) const;

  const Loops* loops_;
  const FrozenLoops* frozen_;
  Packing packing_;
  bool backward_;
  bool in_integers_;
  Index depth_;
  Index outputs_;
};

}  // namespace redpoll::kernels
