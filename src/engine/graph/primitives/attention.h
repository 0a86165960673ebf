// Attention, kept whole so that its scores never leave the cache, and its rotary position embedding.
#pragma once

#include "engine/graph/primitives/signature.h"

namespace redpoll::graph {

/// (query [..., T, D], key [..., S, D], value [..., S, E], then optional bias and keep [..., T, S]) -> the
/// result `(probabilities * keep) value`, where the probabilities are `softmax(scale * query key' + bias)`.
/// `bias` is an additive mask, and `keep` a multiplicative one, such as dropout's.
struct Attention {
  static constexpr Signature kSignature{"attention", kAnyCount};
  double scale = 1;
  bool has_bias = false;
  bool has_keep = false;
  /// The probabilities are a second output. Otherwise the gradient computes them again.
  bool stores = false;

  Types infer(const Types& inputs) const;
  Values gradient(const Backward& pass) const;
  bool operator==(const Attention&) const = default;
};

/// (the inputs of `forward`, gradient, any stored probabilities) -> the gradients of query, key and value.
struct AttentionGradient {
  static constexpr Signature kSignature{"attention_gradient", kAnyCount};
  Attention forward;  // without a bias, if it stores

  Types infer(const Types& inputs) const;
  bool operator==(const AttentionGradient&) const = default;
};

/// (x, cos, sin), all [..., 2 D] -> `x * cos + concat(-x[D:], x[:D]) * sin`, or the adjoint of that in x.
struct Rotary {
  static constexpr Signature kSignature{"rotary", 3};
  bool adjoint = false;

  Types infer(const Types& inputs) const;
  Values gradient(const Backward& pass) const;
  std::string attributes() const { return adjoint ? "adjoint" : ""; }
  bool operator==(const Rotary&) const = default;
};

}  // namespace redpoll::graph
