// The kernel of graph::FrozenProduct: blocking for the caches, and splitting among threads.
#pragma once

#include "engine/kernels/frozen/gemm.h"

namespace redpoll::kernels {

/// Both matrices are row-major. A row's result does not depend on the other rows.
class FrozenProduct {
 public:
  FrozenProduct(const FrozenArithmetic& arithmetic, const Packing& packing, bool backward, Index rows);

  Scratch scratch() const;
  void operator()(const float* x, const std::byte* weight, float* c, const Epilogue& epilogue,
                  const KernelContext& context) const;

 private:
  FrozenGemm gemm_;
  bool centred_;
  Index rows_;
  Index slab_tiles_;  // of the depth
  Index block_rows_;
};

}  // namespace redpoll::kernels
