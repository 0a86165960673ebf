// The types of the IR's values, and how building a graph fails.
#pragma once

#include <string>
#include <vector>

#include "base/map_each.h"
#include "base/result.h"
#include "base/tensor.h"

namespace redpoll::graph {

/// The IR computes in these three alone.
constexpr DType kFloat = DType::kFloat32;
constexpr DType kInt = DType::kInt64;
constexpr DType kBool = DType::kBool;

/// The IR's type for a tensor that a model or a batch holds as `stored`. compile/storage.h continues from
/// here.
inline DType computed_as(DType stored) {
  if (stored == kBool) return kBool;
  return is_floating(stored) ? kFloat : kInt;
}

struct Type {
  DType dtype = kFloat;
  Shape shape;

  int64_t rank() const { return std::ssize(shape); }
  bool operator==(const Type&) const = default;
};

using Types = std::vector<Type>;
using Axes = std::vector<int64_t>;

/// `items[order[0]]`, `items[order[1]]` and so on, for sizes, strides or axes.
inline Shape reordered(const Shape& items, const Axes& order) {
  return map_each(order, [&](int64_t axis) { return items[axis]; });
}

inline void append_text(std::string& out, const Type& type) { out += text(type.dtype, type.shape); }

/// The exception for a graph that cannot be built, such as from shapes that do not fit. Throwing lets
/// formulas be written without error checks. `lower` and `compile` turn it into an Error, so it never leaves
/// them.
struct Refusal {
  Error error;
};

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw Refusal{invalid(parts...)};
}

template <class... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) refuse(parts...);
}

}  // namespace redpoll::graph
