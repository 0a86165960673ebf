#include "engine/graph/primitives/frozen.h"

#include "engine/graph/ops.h"

namespace redpoll::graph {

Types FrozenProduct::infer(const Types& inputs) const {
  require_type("the weight", inputs[1], {kFloat, packing.shape});
  require(inputs[0].rank() == 2, "expected a matrix, but got ", inputs[0]);
  const int64_t rows = inputs[0].shape[0];
  require_type("the input", inputs[0], {kFloat, {rows, backward ? packing.rows() : packing.columns()}});
  return {{kFloat, {rows, backward ? packing.columns() : packing.rows()}}};
}

Values FrozenProduct::gradient(const Backward& pass) const {
  return {pass.gradient.graph().add_one(FrozenProduct{packing, !backward}, {pass.gradient, pass.inputs[1]})};
}

Types FrozenRows::infer(const Types& inputs) const {
  require_type("the weight", inputs[0], {kFloat, packing.shape});
  const int64_t count = element_count(inputs[1].shape);
  require_type("the indices", inputs[1], {kInt, {count}});
  return {{kFloat, {count, packing.columns()}}};
}

Types FrozenLikelihood::infer(const Types& inputs) const {
  require(inputs.size() == 4 || inputs.size() == 5, "an output layer cannot take these inputs");
  const Type picked = resized(FrozenProduct{packing}.infer({inputs[0], inputs[3]})[0], 1, 1);
  require_type("the labels", inputs[1], {kInt, picked.shape});
  require_type("the labels that count", inputs[2], {kBool, picked.shape});
  if (inputs.size() == 5) require_type("the bias", inputs[4], {kFloat, {packing.rows()}});
  return {picked, inputs[0]};
}

Values FrozenLikelihood::gradient(const Backward& pass) const { return {pass.gradient * pass.extras[0]}; }

}  // namespace redpoll::graph
