#include "engine/compile/plan_passes/chains.h"

#include <algorithm>

namespace redpoll::compile {

std::optional<Shape> common_refinement(Shape a, Shape b) {
  Shape finer;
  while (!a.empty() && !b.empty()) {
    const int64_t size = std::min(a.back(), b.back());
    for (Shape* shape : {&a, &b}) {
      if (shape->back() % size != 0) return std::nullopt;
      shape->back() /= size;
      if (shape->back() == 1) shape->pop_back();
    }
    finer.insert(finer.begin(), size);
  }
  return finer;
}

Access refined(const Access& access, const Shape& shape) {
  const std::optional<Strides> strides = reshaped_strides(access.shape, access.strides, shape);
  RP_CHECK(strides.has_value());  // splitting an axis is always a view
  return {access.buffer, access.offset, access.dtype, shape, *strides};
}

}  // namespace redpoll::compile
