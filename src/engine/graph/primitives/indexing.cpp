#include "engine/graph/primitives/indexing.h"

#include "engine/graph/ops.h"

namespace redpoll::graph {
namespace {

void require_indices(const Type& indices, const Type& source, int64_t axis) {
  require(indices.dtype == kInt, "indices must be integers, but are ", indices.dtype);
  require(resized(indices, axis, 1).shape == resized(source, axis, 1).shape, "indices ", indices.shape,
          " do not fit ", source.shape, " along axis ", axis);
}

}  // namespace

Types Gather::infer(const Types& inputs) const {
  require_indices(inputs[1], inputs[0], axis);
  return {{inputs[0].dtype, inputs[1].shape}};
}

Values Gather::gradient(const Backward& pass) const {
  const Value zeros = zeros_like(pass.inputs[0]);
  return {zeros.graph().add_one(Scatter{.axis = axis, .add = true}, {zeros, pass.inputs[1], pass.gradient})};
}

Types Scatter::infer(const Types& inputs) const {
  require_indices(inputs[1], inputs[0], axis);
  require_type("the scattered values", inputs[2], {inputs[0].dtype, inputs[1].shape});
  require(!add || inputs[0].dtype != kBool, "cannot add into ", inputs[0]);
  return {inputs[0]};
}

Values Scatter::gradient(const Backward& pass) const {
  const Value indices = pass.inputs[1];
  const Value of_base =
      add ? pass.gradient
          : indices.graph().add_one(*this, {pass.gradient, indices, zeros_like(pass.inputs[2])});
  return {of_base, {}, gather(pass.gradient, axis, indices)};
}

}  // namespace redpoll::graph
