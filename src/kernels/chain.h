#pragma once

#include <vector>

#include "compile/plan.h"
#include "kernels/operand.h"

namespace redpoll::kernels {

/// Runs a compile::Chain a piece at a time: each step is one vector loop over the piece, and what passes
/// between steps stays in the first-level cache.
class Chain {
 public:
  /// The inputs have these strides; the outputs are row-major.
  Chain(const Loops& loops, const compile::Chain& chain, const Shape& shape,
        const std::vector<Strides>& inputs);

  Index scratch_floats() const { return scratch_floats_; }
  void operator()(const float* const* inputs, float* const* outputs, float* scratch) const;

 private:
  static constexpr Index kInPlace = -1;

  struct Input {
    Strided strides;
    Index slot;  // where in scratch a piece is gathered, or kInPlace if it is contiguous as it lies
  };

  struct Step {
    MapLoop loop;
    std::vector<int> operands;
    int output;  // or -1, and then
    Index slot;
  };

  class Run;

  void plan_steps(const compile::Chain& chain, Index piece);

  const Loops* loops_;
  LoopNest outer_;
  Index rows_ = 1;  // of the two innermost loops
  Index columns_ = 1;
  Index piece_rows_ = 1;
  Index piece_columns_ = 1;
  std::vector<Input> inputs_;
  std::vector<Step> steps_;
  Index scratch_floats_ = 0;
};

}  // namespace redpoll::kernels
