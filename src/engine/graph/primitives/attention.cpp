#include "engine/graph/primitives/attention.h"

#include "engine/graph/ops.h"

namespace redpoll::graph {

Types Attention::infer(const Types& inputs) const {
  require(std::ssize(inputs) == 3 + int{has_bias} + int{has_keep} && inputs[1].rank() >= 2,
          "attention cannot take these inputs");
  Type transposed_key = inputs[1];
  std::iter_swap(transposed_key.shape.end() - 1, transposed_key.shape.end() - 2);
  const Type scores = MatMul().infer({inputs[0], transposed_key})[0];
  for (size_t i = 3; i < inputs.size(); ++i) require_type("a mask", inputs[i], scores);
  Types outputs = MatMul().infer({scores, inputs[2]});
  if (stores) outputs.push_back(scores);
  return outputs;
}

Values Attention::gradient(const Backward& pass) const {
  Graph& graph = pass.gradient.graph();
  Attention forward = *this;
  Values operands = pass.inputs;
  operands.push_back(pass.gradient);
  if (stores) {
    if (has_bias) operands.erase(operands.begin() + 3);
    forward.has_bias = false;
    operands.push_back(pass.extras[0]);
  }
  Values gradients = graph.add(AttentionGradient{forward}, operands);

  // Masks are seldom trainable, and otherwise these nodes are removed as dead code.
  const Value scores = matmul(pass.inputs[0], transpose(pass.inputs[1], -1, -2)) * scale;
  const Value probabilities =
      stores ? pass.extras[0] : graph.add_one(Softmax{}, {has_bias ? scores + pass.inputs[3] : scores});
  const Value of_kept = matmul(pass.gradient, transpose(pass.inputs[2], -1, -2));
  const Value of_probabilities = has_keep ? of_kept * pass.inputs.back() : of_kept;
  if (has_bias)
    gradients.push_back(Softmax().gradient({.output = probabilities, .gradient = of_probabilities})[0]);
  if (has_keep) gradients.push_back(of_kept * probabilities);
  return gradients;
}

Types AttentionGradient::infer(const Types& inputs) const {
  require(inputs.size() >= 4, "the gradient of attention cannot take these inputs");
  const auto results = inputs.end() - (forward.stores ? 2 : 1);
  require(forward.infer({inputs.begin(), results}) == Types(results, inputs.end()),
          "the gradient does not fit the attention");
  return {inputs.begin(), inputs.begin() + 3};
}

Types Rotary::infer(const Types& inputs) const {
  require_float(inputs[0]);
  require(inputs[0].rank() > 0 && inputs[0].shape.back() % 2 == 0, "cannot halve the last axis of ",
          inputs[0]);
  require_type("the cosines", inputs[1], inputs[0]);
  require_type("the sines", inputs[2], inputs[0]);
  return {inputs[0]};
}

Values Rotary::gradient(const Backward& pass) const {
  const Value x = pass.inputs[0];
  const Value g = pass.gradient;
  const auto turned = [half = x.size(-1) / 2](Value y) {
    return concat({-slice(y, -1, half, half), slice(y, -1, 0, half)}, -1);
  };
  return {g.graph().add_one(Rotary{!adjoint}, {g, pass.inputs[1], pass.inputs[2]}), g * x,
          adjoint ? x * turned(g) : g * turned(x)};
}

}  // namespace redpoll::graph
