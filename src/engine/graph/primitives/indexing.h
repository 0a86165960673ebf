// Primitives that take places from a tensor. A place out of range fails the run before it changes state.
#pragma once

#include "engine/graph/primitives/signature.h"

namespace redpoll::graph {

/// (source, places) -> `source[..., places[..., i, ...], ...]`. The other axes are equal in size.
struct Gather {
  static constexpr Signature kSignature{"gather", 2};
  int64_t axis = 0;

  Types infer(const Types& inputs) const;
  Values gradient(const Backward& pass) const;
  std::string attributes() const;
  bool operator==(const Gather&) const = default;
};

/// (base, places, values) -> base with the values added or written at their places: the adjoint of Gather.
struct Scatter {
  static constexpr Signature kSignature{"scatter", 3};
  int64_t axis = 0;
  bool add = true;

  Types infer(const Types& inputs) const;
  Values gradient(const Backward& pass) const;
  std::string attributes() const;
  bool operator==(const Scatter&) const = default;
};

}  // namespace redpoll::graph
