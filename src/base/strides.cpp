#include "base/strides.h"

#include <algorithm>
#include <numeric>

namespace redpoll {

AxisOrder row_major_order(size_t rank) {
  AxisOrder order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

AxisOrder order_of(const Strides& strides) {
  // An axis without a stride says nothing about the order, and keeps its position.
  AxisOrder strided = row_major_order(strides.size());
  std::erase_if(strided, [&](int64_t axis) { return strides[axis] == 0; });
  std::sort(strided.begin(), strided.end(),
            [&](int64_t a, int64_t b) { return strides[a] != strides[b] ? strides[a] > strides[b] : a < b; });
  AxisOrder order = row_major_order(strides.size());
  auto next = strided.begin();
  for (int64_t& axis : order) {
    if (strides[axis] != 0) axis = *next++;
  }
  return order;
}

Strides dense_strides(const Shape& shape, const AxisOrder& order) {
  Strides strides(shape.size());
  int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (shape[*axis] <= 1) continue;
    strides[*axis] = stride;
    stride *= shape[*axis];
  }
  return strides;
}

Strides row_major_strides(const Shape& shape) { return dense_strides(shape, row_major_order(shape.size())); }

std::optional<Strides> reshaped_strides(const Shape& shape, const Strides& strides, const Shape& wanted) {
  Strides result(wanted.size());
  if (element_count(shape) == 0) return result;
  // Each loop is a run of evenly spaced elements; the wanted axes must divide the runs without straddling
  // them.
  LoopNest runs = LoopNest::over(shape, {strides}, row_major_order(shape.size()));
  LoopNest::Loop run;
  for (size_t axis = wanted.size(); axis-- > 0;) {
    if (wanted[axis] == 1) continue;
    if (run.size == 1) run = runs.take_innermost();
    if (run.size % wanted[axis] != 0) return std::nullopt;
    result[axis] = run.strides[0];
    run.strides[0] *= wanted[axis];
    run.size /= wanted[axis];
  }
  return result;
}

LoopNest LoopNest::over(const Shape& shape, const std::vector<Strides>& strides, const AxisOrder& order) {
  LoopNest nest{{}, std::vector<Strides>(strides.size())};
  for (const int64_t axis : order) {
    if (shape[axis] == 1) continue;
    bool merges = !nest.sizes.empty();
    for (size_t t = 0; merges && t < strides.size(); ++t) {
      merges = nest.strides[t].back() == strides[t][axis] * shape[axis];
    }
    if (!merges) nest.sizes.push_back(1);
    nest.sizes.back() *= shape[axis];
    for (size_t t = 0; t < strides.size(); ++t) {
      if (merges) nest.strides[t].pop_back();
      nest.strides[t].push_back(strides[t][axis]);
    }
  }
  return nest;
}

LoopNest::Loop LoopNest::take(size_t loop) {
  const auto index = static_cast<ptrdiff_t>(loop);
  Loop taken{sizes[loop], {}};
  sizes.erase(sizes.begin() + index);
  for (Strides& of_tensor : strides) {
    taken.strides.push_back(of_tensor[loop]);
    of_tensor.erase(of_tensor.begin() + index);
  }
  return taken;
}

LoopNest::Loop LoopNest::take_innermost() {
  return sizes.empty() ? Loop{1, Strides(strides.size())} : take(sizes.size() - 1);
}

}  // namespace redpoll
