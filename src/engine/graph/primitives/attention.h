// Attention, kept whole so that its scores never leave the cache.
#pragma once

#include "engine/graph/primitives/signature.h"

namespace redpoll::graph {

/// (query [..., T, D], key [..., S, D], value [..., S, E], then optional bias and keep [..., T, S]) -> the
/// result `(probabilities * keep) value`, and the probabilities `softmax(scale * query key' + bias)`. `bias`
/// is an additive mask, and `keep` a multiplicative one, such as dropout's.
struct Attention {
  static constexpr Signature kSignature{"attention", kAnyCount};
  double scale = 1;
  bool has_bias = false;
  bool has_keep = false;

  Types infer(const Types& inputs) const;
  Values gradient(const Backward& pass) const;
  bool operator==(const Attention&) const = default;
};

/// (query, key, value, any keep, gradient, probabilities) -> the gradients of query, key and value.
struct AttentionGradient {
  static constexpr Signature kSignature{"attention_gradient", kAnyCount};
  Attention forward;  // without a bias

  Types infer(const Types& inputs) const;
  bool operator==(const AttentionGradient&) const = default;
};

}  // namespace redpoll::graph
