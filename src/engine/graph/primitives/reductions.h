// Primitives that run along axes. A reduced axis stays, with size 1.
#pragma once

#include "engine/graph/function.h"
#include "engine/graph/primitives/signature.h"

namespace redpoll::graph {

struct Reduce {
  static constexpr Signature kSignature{"reduce", 1};
  Reduction kind = Reduction::kSum;
  Axes axes;

  Types infer(const Types& inputs) const;
  Values gradient(const Backward& pass) const;
  std::string attributes() const;
  bool operator==(const Reduce&) const = default;
};

/// Running sums or products along the last axis.
struct Scan {
  static constexpr Signature kSignature{"scan", 1};
  Reduction kind = Reduction::kSum;
  bool reverse = false;

  Types infer(const Types& inputs) const;
  Values gradient(const Backward& pass) const;
  std::string attributes() const;
  bool operator==(const Scan&) const = default;
};

/// The index of the first maximum along the last axis; NaN is greater than all else.
struct ArgMax {
  static constexpr Signature kSignature{"argmax", 1};

  Types infer(const Types& inputs) const;
  bool operator==(const ArgMax&) const = default;
};

/// The indices that sort the last axis, stably; NaN is greater than all else.
struct ArgSort {
  static constexpr Signature kSignature{"argsort", 1};
  bool descending = false;

  Types infer(const Types& inputs) const;
  std::string attributes() const { return descending ? "descending" : "ascending"; }
  bool operator==(const ArgSort&) const = default;
};

}  // namespace redpoll::graph
