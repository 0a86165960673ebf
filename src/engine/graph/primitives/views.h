// Primitives that move no data where strides can express them, and their adjoints.
#pragma once

#include "engine/graph/primitives/signature.h"

namespace redpoll::graph {

struct Reshape {
  static constexpr Signature kSignature{"reshape", 1};
  Shape shape;

  Types infer(const Types& inputs) const;
  Values gradient(const Backward& pass) const;
  bool operator==(const Reshape&) const = default;
};

struct Permute {
  static constexpr Signature kSignature{"permute", 1};
  Axes order;

  Types infer(const Types& inputs) const;
  Values gradient(const Backward& pass) const;
  std::string attributes() const { return text(order); }
  bool operator==(const Permute&) const = default;
};

/// Repeats axes of size 1; the rank stays.
struct Broadcast {
  static constexpr Signature kSignature{"broadcast", 1};
  Shape shape;

  Types infer(const Types& inputs) const;
  Values gradient(const Backward& pass) const;
  bool operator==(const Broadcast&) const = default;
};

/// The positions `start + i * step` of an axis, for `i` below `count`.
struct Range {
  int64_t axis = 0;
  int64_t start = 0;
  int64_t count = 0;
  int64_t step = 1;

  bool operator==(const Range&) const = default;
};

struct Slice {
  static constexpr Signature kSignature{"slice", 1};
  Range range;

  Types infer(const Types& inputs) const;
  Values gradient(const Backward& pass) const;
  std::string attributes() const;
  bool operator==(const Slice&) const = default;
};

/// Pads with zeros: writes its input at `range` of an axis of `size` that is otherwise zero. It is the
/// adjoint of Slice.
struct Spread {
  static constexpr Signature kSignature{"spread", 1};
  Range range;
  int64_t size = 0;

  Types infer(const Types& inputs) const;
  Values gradient(const Backward& pass) const;
  std::string attributes() const;
  bool operator==(const Spread&) const = default;
};

struct Concat {
  static constexpr Signature kSignature{"concat", kAnyCount};
  int64_t axis = 0;

  Types infer(const Types& inputs) const;
  Values gradient(const Backward& pass) const;
  std::string attributes() const { return text("axis ", axis); }
  bool operator==(const Concat&) const = default;
};

/// The same value, through which no gradient flows.
struct Detach {
  static constexpr Signature kSignature{"detach", 1};

  Types infer(const Types& inputs) const { return inputs; }
  Values gradient(const Backward& /*pass*/) const { return {}; }
  bool operator==(const Detach&) const = default;
};

}  // namespace redpoll::graph
