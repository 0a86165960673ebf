#pragma once

#include <vector>

#include "engine/compile/plan.h"
#include "engine/kernels/matrix_nest.h"

namespace redpoll::kernels {

/// Runs a compile::Chain a piece at a time: each step is one vector loop over the piece, and what passes
/// between steps stays in the first-level cache.
class Chain {
 public:
  /// With the strides of the inputs, and then of the outputs.
  Chain(const Loops& loops, const compile::Chain& chain, const Shape& shape,
        const std::vector<Strides>& strides);

  Scratch scratch() const { return sums_.scratch({0, scratch_floats_}); }
  void operator()(const float* const* inputs, float* const* outputs, const Crew& crew) const;

 private:
  static constexpr Index kInPlace = -1;

  struct Operand {
    Strided strides;
    Index slot;  // where in scratch a piece of it is held, or kInPlace if that is contiguous as it lies
  };

  struct Step {
    MapLoop loop;
    std::vector<int> operands;
    int output;  // the one that it is stored to, or -1
    Index slot;  // where in scratch its result is held, if it has no output
  };

  class Run;

  void choose_pieces(size_t operands);
  void plan_steps(const compile::Chain& chain, Index piece);

  const Loops* loops_;
  Sweep sweep_;
  Index piece_rows_ = 1;
  Index piece_columns_ = 1;
  std::vector<Operand> inputs_;
  std::vector<Operand> outputs_;
  std::vector<Step> steps_;
  int summed_;
  PartialSums sums_;
  Index cost_ = 0;
  Index scratch_floats_ = 0;
};

}  // namespace redpoll::kernels
