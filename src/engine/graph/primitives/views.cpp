#include "engine/graph/primitives/views.h"

#include <algorithm>

#include "engine/graph/ops.h"

namespace redpoll::graph {
namespace {

void require_within(const Range& range, int64_t size) {
  const bool sound = range.start >= 0 && range.count >= 0 && range.step >= 1 && range.start <= size;
  require(sound && (range.count == 0 ||
                    (range.start < size && range.count - 1 <= (size - 1 - range.start) / range.step)),
          range.count, " positions from ", range.start, " in steps of ", range.step,
          " do not fit an axis of ", size);
}

std::string describe(const Range& range) {
  return text("axis ", range.axis, " from ", range.start, range.step == 1 ? "" : text(" step ", range.step));
}

}  // namespace

Types Reshape::infer(const Types& inputs) const {
  const Result<int64_t> count = checked_element_count(shape);
  require(count.ok() && *count == element_count(inputs[0].shape), "cannot reshape ", inputs[0].shape, " to ",
          shape);
  return {{inputs[0].dtype, shape}};
}

Values Reshape::gradient(const Backward& pass) const {
  return {reshape(pass.gradient, pass.inputs[0].shape())};
}

Types Permute::infer(const Types& inputs) const {
  const Axes axes = all_axes(inputs[0].rank());
  require(std::is_permutation(order.begin(), order.end(), axes.begin(), axes.end()), order,
          " is not an order of the axes of ", inputs[0].shape);
  return {{inputs[0].dtype, reordered(inputs[0].shape, order)}};
}

Values Permute::gradient(const Backward& pass) const {
  Axes inverse(order.size());
  for (int64_t axis = 0; axis < std::ssize(order); ++axis) inverse[order[axis]] = axis;
  return {permute(pass.gradient, inverse)};
}

Types Broadcast::infer(const Types& inputs) const {
  const Shape& from = inputs[0].shape;
  const auto fits = [](int64_t size, int64_t wanted) { return size == 1 || size == wanted; };
  require(std::equal(from.begin(), from.end(), shape.begin(), shape.end(), fits), "cannot broadcast ", from,
          " to ", shape);
  return {{inputs[0].dtype, shape}};
}

Values Broadcast::gradient(const Backward& pass) const {
  Axes repeated = all_axes(std::ssize(shape));
  std::erase_if(repeated, [&](int64_t axis) { return pass.inputs[0].size(axis) == shape[axis]; });
  return {sum(pass.gradient, repeated)};
}

Types Slice::infer(const Types& inputs) const {
  Type type = resized(inputs[0], range.axis, range.count);
  require_within(range, inputs[0].shape[range.axis]);
  return {type};
}

Values Slice::gradient(const Backward& pass) const {
  return {pass.gradient.graph().add_one(Spread{range, pass.inputs[0].size(range.axis)}, {pass.gradient})};
}

std::string Slice::attributes() const { return describe(range); }

Types Spread::infer(const Types& inputs) const {
  require_type("the part", inputs[0], resized(inputs[0], range.axis, range.count));
  require_within(range, size);
  return {resized(inputs[0], range.axis, size)};
}

Values Spread::gradient(const Backward& pass) const {
  return {slice(pass.gradient, range.axis, range.start, range.count, range.step)};
}

std::string Spread::attributes() const { return describe(range); }

Types Concat::infer(const Types& inputs) const {
  Type type = resized(inputs[0], axis, 0);
  for (const Type& part : inputs) {
    require(resized(part, axis, type.shape[axis]) == type, "cannot concatenate ", inputs[0], " and ", part,
            " along axis ", axis);
    type.shape[axis] += part.shape[axis];
  }
  return {type};
}

Values Concat::gradient(const Backward& pass) const {
  Values parts;
  int64_t start = 0;
  for (const Value& input : pass.inputs) {
    parts.push_back(slice(pass.gradient, axis, start, input.size(axis)));
    start += input.size(axis);
  }
  return parts;
}

}  // namespace redpoll::graph
