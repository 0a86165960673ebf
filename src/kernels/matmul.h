#pragma once

#include "kernels/operand.h"

namespace redpoll::kernels {

/// C = A B over any batch axes. A and B may have any strides; the columns of C have stride 1.
class MatMul {
 public:
  MatMul(const Loops& loops, const Layout& a, const Layout& b, const Layout& c);

  Index scratch_floats() const;
  void operator()(const float* a, const float* b, float* c, const Epilogue& epilogue, float* scratch) const;

 private:
  void run_packed(const Product& whole, float* scratch) const;

  const Loops* loops_;
  LoopNest batches_;
  Product product_{};
  Strided b_strides_{};
  bool packs_ = false;  // B does not run along its columns, so a panel at a time is transposed into scratch
  Index panel_ = 0;
};

}  // namespace redpoll::kernels
