#pragma once

#include "engine/kernels/products/gemm.h"

namespace redpoll::kernels {

/// C = A B over any batch axes. A and B may have any strides; the columns of C have stride 1.
class MatMul {
 public:
  /// With `steps`, the epilogue will have a stepper.
  MatMul(const Loops& loops, const Layout& a, const Layout& b, const Layout& c, bool steps = false);

  Scratch scratch() const { return sums_.scratch({0, scratch_floats_}); }
  void operator()(const float* a, const float* b, float* c, const Epilogue& epilogue, const Crew& crew) const;

 private:
  void sum_in_parts(const Contraction& whole, const Crew& crew) const;

  const Loops* loops_;
  LoopNest batches_;
  Contraction one_;
  Index cost_;
  Index scratch_floats_;
  PartialSums sums_;  // of more than one part where the depth is what threads divide
};

}  // namespace redpoll::kernels
