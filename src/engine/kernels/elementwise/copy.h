// The kernel of strided copies and transposes.
#pragma once

#include "engine/kernels/matrix_nest.h"

namespace redpoll::kernels {

/// Copies a tensor from one layout to another.
class Copy {
 public:
  Copy(const Loops& loops, Layout from, Strides to);

  void operator()(const void* from, void* to, const Share& share = {}) const;
  void operator()(const void* from, void* to, const KernelContext& context) const {
    context.split(cost_, [&](const Share& share) { (*this)(from, to, share); });
  }

 private:
  const Loops* loops_;
  MatrixNest nest_;
  Index cost_;
};

/// Rounds to the nearest, but a finite number never to infinity, since masks hold the lowest float.
void narrow_to_bfloat16(const float* from, Index count, uint16_t* to);

}  // namespace redpoll::kernels
