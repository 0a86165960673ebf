#include "engine/graph/primitives/normalization.h"

#include "engine/graph/ops.h"

namespace redpoll::graph {
namespace {

void require_rows(const Type& type) {
  require_float(type);
  require(type.rank() > 0, "expected at least one dimension, but got a scalar");
}

}  // namespace

Types Normalize::infer(const Types& inputs) const {
  const Type& x = inputs[0];
  require_float(x);
  require(x.rank() == 3, "expected three dimensions, but got ", x);
  const int64_t channels = x.shape[2];
  require(groups >= 1 && channels % groups == 0, channels, " channels cannot be divided into ", groups,
          " groups");
  require(centres || (groups == 1 && x.shape[1] == 1), "RMS norm takes each row by itself");
  require_type("the weight", inputs[1], {kFloat, {channels}});
  require_type("the bias", inputs[2], {kFloat, {channels}});
  const Type statistic{kFloat, {x.shape[0], groups}};
  return {x, statistic, statistic};
}

Values Normalize::gradient(const Backward& pass) const {
  return pass.gradient.graph().add(NormalizeGradient{*this}, {pass.gradient, pass.inputs[0], pass.inputs[1],
                                                              pass.extras[0], pass.extras[1]});
}

Types Renormalize::infer(const Types& inputs) const {
  const Types outputs = forward.infer(inputs);
  require_type("the mean", inputs[3], outputs[1]);
  require_type("the variance", inputs[4], outputs[2]);
  return {outputs[0]};
}

Types NormalizeGradient::infer(const Types& inputs) const {
  const Types outputs = forward.infer({inputs[1], inputs[2], inputs[2]});
  require_type("the gradient", inputs[0], outputs[0]);
  require_type("the mean", inputs[3], outputs[1]);
  require_type("the variance", inputs[4], outputs[2]);
  return {inputs[1], inputs[2], inputs[2]};
}

Types Softmax::infer(const Types& inputs) const {
  require_rows(inputs[0]);
  return inputs;
}

Values Softmax::gradient(const Backward& pass) const {
  const Value y = pass.output;
  const Value g = pass.gradient;
  return {log ? g - exp(y) * sum(g, {-1}) : y * (g - sum(g * y, {-1}))};
}

Types LogLikelihood::infer(const Types& inputs) const {
  require_rows(inputs[0]);
  const Type picked = resized(inputs[0], inputs[0].rank() - 1, 1);
  require_type("the labels", inputs[1], {kInt, picked.shape});
  return {picked, inputs[0]};
}

Values LogLikelihood::gradient(const Backward& pass) const { return {pass.gradient * pass.extras[0]}; }

}  // namespace redpoll::graph
