#include "engine/graph/primitives/indexing.h"

#include "engine/graph/ops.h"

namespace redpoll::graph {
namespace {

void require_places(const Type& places, const Type& source, int64_t axis) {
  require(places.dtype == kInt, "indices must be integers, but are ", places.dtype);
  require(resized(places, axis, 1).shape == resized(source, axis, 1).shape, "indices ", places.shape,
          " do not fit ", source.shape, " along axis ", axis);
}

}  // namespace

Types Gather::infer(const Types& inputs) const {
  require_places(inputs[1], inputs[0], axis);
  return {{inputs[0].dtype, inputs[1].shape}};
}

Values Gather::gradient(const Backward& pass) const {
  const Value zeros = zeros_like(pass.inputs[0]);
  return {zeros.graph().add_one(Scatter{axis, true}, {zeros, pass.inputs[1], pass.gradient})};
}

std::string Gather::attributes() const { return text("axis ", axis); }

Types Scatter::infer(const Types& inputs) const {
  require_places(inputs[1], inputs[0], axis);
  require_type("the scattered values", inputs[2], {inputs[0].dtype, inputs[1].shape});
  require(!add || inputs[0].dtype != kBool, "cannot add into ", inputs[0]);
  return {inputs[0]};
}

Values Scatter::gradient(const Backward& pass) const {
  const Value places = pass.inputs[1];
  const Value of_base =
      add ? pass.gradient
          : places.graph().add_one(*this, {pass.gradient, places, zeros_like(pass.inputs[2])});
  return {of_base, {}, gather(pass.gradient, axis, places)};
}

std::string Scatter::attributes() const { return text(add ? "add" : "write", " along axis ", axis); }

}  // namespace redpoll::graph
