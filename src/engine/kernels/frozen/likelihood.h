// The kernel of graph::FrozenLikelihood: an output layer, its softmax and the gradient of both, in one sweep
// over the weight. Only a piece of the scores exists at a time.
#pragma once

#include "engine/kernels/frozen/gemm.h"

namespace redpoll::kernels {

class FrozenLikelihood {
 public:
  struct Operands {
    const float* x;
    const int64_t* labels;  // in range
    const float* counts;    // a row with 0 here is skipped, and gets zeros
    const std::byte* weight;
    const float* bias;  // or null
    float* picked;
    float* derivative;
  };

  FrozenLikelihood(const FrozenArithmetic& arithmetic, const Packing& packing, Index rows);

  Scratch scratch() const;
  void operator()(const Operands& operands, const KernelContext& context) const;

 private:
  class Sweep;

  const Loops* loops_;
  Packing packing_;
  FrozenGemm forward_;
  FrozenGemm backward_;
  Index rows_;
  Index block_rows_;
};

}  // namespace redpoll::kernels
