// Attention and its gradient, a head at a time, so that the scores are made and used while in cache.
#pragma once

#include <array>
#include <optional>

#include "engine/kernels/products/gemm.h"
#include "engine/kernels/products/pair_loops.h"

namespace redpoll::kernels {

/// See graph::Attention. What is written has columns of stride 1, and any stored probabilities are row-major.
/// Without those, a band of queries skips the keys that the bias hides from all of it, as a causal mask does.
class Attention {
 public:
  /// In the backward pass, kResult is the result's gradient. Only that pass has the last three.
  enum Operand : uint8_t {
    kQuery,
    kKey,
    kValue,
    kBias,
    kKeep,
    kResult,
    kProbabilities,
    kQueryGradient,
    kKeyGradient,
    kValueGradient
  };
  static constexpr size_t kOperands = kValueGradient + 1;
  /// Null where absent.
  using Pointers = std::array<float*, kOperands>;

  /// With `pairs` and without stored probabilities, the products are in bfloat16. The scores stay float32: in
  /// some models they are small differences of large numbers.
  Attention(const Loops& loops, const std::array<std::optional<Layout>, kOperands>& layouts, float scale,
            const PairLoops* pairs = nullptr);

  Scratch scratch() const;
  void operator()(const Pointers& operands, const KernelContext& context) const;

 private:
  class Worker;

  const Loops* loops_;
  const PairLoops* pairs_;
  LoopNest heads_;
  std::array<Strided, kOperands> strides_{};
  Index queries_;
  Index keys_;
  Index key_size_;
  Index value_size_;
  Index band_rows_;
  float scale_;
  bool stores_;
};

}  // namespace redpoll::kernels
