// The kernel of graph::MatMul: a batch of GEMMs, split among threads.
#pragma once

#include "engine/kernels/products/gemm.h"

namespace redpoll::kernels {

/// C = A B over any batch axes. A and B may have any strides; the columns of C have stride 1.
class MatMul {
 public:
  /// With `updates`, the epilogue will have an optimiser.
  MatMul(const Loops& loops, const Layout& a, const Layout& b, const Layout& c, bool updates = false);

  Scratch scratch() const { return sums_.scratch({.per_thread = scratch_floats_}); }
  void operator()(const float* a, const float* b, float* c, const Epilogue& epilogue,
                  const KernelContext& context) const;

 private:
  void sum_in_parts(const Gemm& whole, const KernelContext& context) const;

  const Loops* loops_;
  LoopNest batches_;
  Gemm gemm_;
  Index cost_;
  Index scratch_floats_;
  PartialSums sums_;  // has several parts if threads split the depth (split-K)
};

}  // namespace redpoll::kernels
