// Primitives that read a weight of the base as it is stored; see base/packing.h. Only the compiler makes
// them. Their `weight` is the state itself, and W is its matrix, with a row for each output.
#pragma once

#include "base/packing.h"
#include "engine/graph/primitives/signature.h"

namespace redpoll::graph {

/// (x [M, columns], weight) -> x W'. Or backward, (x [M, rows], weight) -> x W.
struct FrozenProduct {
  static constexpr Signature kSignature{"frozen_product", 2};
  Packing packing;
  bool backward = false;

  Types infer(const Types& inputs) const;
  Values gradient(const Backward& pass) const;
  std::string attributes() const { return backward ? "backward" : ""; }
  bool operator==(const FrozenProduct&) const = default;
};

/// (weight, indices [M]) -> those rows of W, as an embedding looks them up.
struct FrozenRows {
  static constexpr Signature kSignature{"frozen_rows", 2};
  Packing packing;

  Types infer(const Types& inputs) const;
  bool operator==(const FrozenRows&) const = default;
};

/// (x [M, columns], labels [M, 1], counts [M, 1], weight, any bias [rows]) -> LogLikelihood of the scores
/// `x W' + bias`, and its derivative by x. Both are 0 where `counts` is false.
struct FrozenLikelihood {
  static constexpr Signature kSignature{"frozen_likelihood", kAnyCount};
  Packing packing;

  Types infer(const Types& inputs) const;
  Values gradient(const Backward& pass) const;
  bool operator==(const FrozenLikelihood&) const = default;
};

}  // namespace redpoll::graph
