#pragma once

#include "kernels/operand.h"

namespace redpoll::kernels {

/// Copies a tensor from one layout to another.
class Copy {
 public:
  Copy(const Loops& loops, Layout from, Strides to);
  void operator()(const void* from, void* to) const;

 private:
  const Loops* loops_;
  LoopNest outer_;
  Matrix matrix_{};
  Strided to_{};
};

}  // namespace redpoll::kernels
