// What every primitive has. A primitive is a struct of its attributes with
//   kSignature   its name and number of inputs
//   infer        its shape rule, which refuses inputs that do not fit
//   gradient     its derivative, written with ordinary operations (absent if it has none)
//   attributes   for the printer (optional)
#pragma once

#include <string>
#include <string_view>

#include "engine/graph/type.h"
#include "engine/graph/value.h"

namespace redpoll::graph {

constexpr int kAnyCount = -1;

struct Signature {
  std::string_view name;
  int inputs;
};

inline void require_float(const Type& type) {
  require(type.dtype == kFloat, "expected floats, but got ", type);
}

inline void require_type(std::string_view what, const Type& type, const Type& expected) {
  require(type == expected, what, " should be ", expected, ", but is ", type);
}

/// `type` with another size along one axis.
inline Type resized(Type type, int64_t axis, int64_t size) {
  require(axis >= 0 && axis < type.rank(), "axis ", axis, " is out of range for ", type);
  type.shape[axis] = size;
  return type;
}

}  // namespace redpoll::graph
