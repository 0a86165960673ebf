// Primitives that work on each element alone.
#pragma once

#include "engine/graph/function.h"
#include "engine/graph/primitives/signature.h"

namespace redpoll::graph {

/// Its inputs have one shape.
struct Map {
  static constexpr Signature kSignature{"map", kAnyCount};
  Function function = Function::kAdd;

  Types infer(const Types& inputs) const;
  Values gradient(const Backward& pass) const;
  std::string attributes() const;
  bool operator==(const Map&) const = default;
};

/// To float, or to integer by truncation.
struct Cast {
  static constexpr Signature kSignature{"cast", 1};
  DType dtype = kFloat;

  Types infer(const Types& inputs) const;
  bool operator==(const Cast&) const = default;
};

std::string_view name_of(Function function);
size_t arity_of(Function function);
/// Whether it is defined for floats alone.
bool needs_floats(Function function);

}  // namespace redpoll::graph
