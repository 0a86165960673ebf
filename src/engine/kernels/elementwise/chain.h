// The kernel of fused elementwise work.
#pragma once

#include <vector>

#include "engine/compile/plan.h"
#include "engine/kernels/matrix_nest.h"

namespace redpoll::kernels {

/// Runs a compile::Chain a tile at a time: each step is one vector loop over the tile, and intermediate
/// values stay in the L1 cache.
class Chain {
 public:
  /// With the strides of the inputs, and then of the outputs.
  Chain(const Loops& loops, const compile::Chain& chain, const Shape& shape,
        const std::vector<Strides>& strides);

  Scratch scratch() const { return sums_.scratch({.per_thread = scratch_floats_}); }
  void operator()(const float* const* inputs, float* const* outputs, const KernelContext& context) const;

 private:
  static constexpr Index kInPlace = -1;

  struct Operand {
    Strided strides;
    Index staging;  // where in scratch its tile is staged, or kInPlace if the tile is contiguous already
  };

  struct Step {
    MapLoop loop;
    std::vector<int> operands;
    int output;     // the one that it is stored to, or -1
    Index staging;  // where in scratch its result is held, if it has no output
  };

  class Run;

  void choose_tiles(size_t operands);
  void plan_steps(const compile::Chain& chain, Index tile);

  const Loops* loops_;
  MatrixNest nest_;
  Index tile_rows_ = 1;
  Index tile_columns_ = 1;
  std::vector<Operand> inputs_;
  std::vector<Operand> outputs_;
  std::vector<Step> steps_;
  int summed_;
  PartialSums sums_;
  Index cost_ = 0;
  Index scratch_floats_ = 0;
};

}  // namespace redpoll::kernels
