// Gather and scatter. An index out of range fails the run before it changes any state.
#pragma once

#include "engine/graph/primitives/signature.h"

namespace redpoll::graph {

/// (source, indices) -> `source[..., indices[..., i, ...], ...]`. The other axes are equal in size.
struct Gather {
  static constexpr Signature kSignature{"gather", 2};
  int64_t axis = 0;

  Types infer(const Types& inputs) const;
  Values gradient(const Backward& pass) const;
  std::string attributes() const { return text("axis ", axis); }
  bool operator==(const Gather&) const = default;
};

/// (base, indices, values) -> base with the values added or written at their indices: the adjoint of Gather.
struct Scatter {
  static constexpr Signature kSignature{"scatter", 3};
  int64_t axis = 0;
  bool add = true;

  Types infer(const Types& inputs) const;
  Values gradient(const Backward& pass) const;
  std::string attributes() const { return text(add ? "add" : "write", " along axis ", axis); }
  bool operator==(const Scatter&) const = default;
};

}  // namespace redpoll::graph
