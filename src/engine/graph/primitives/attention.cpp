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
  return {MatMul().infer({scores, inputs[2]})[0], scores};
}

Values Attention::gradient(const Backward& pass) const {
  const Value probabilities = pass.extras[0];
  Values operands(pass.inputs.begin(), pass.inputs.begin() + 3);
  if (has_keep) operands.push_back(pass.inputs.back());
  operands.push_back(pass.gradient);
  operands.push_back(probabilities);
  Values gradients =
      pass.gradient.graph().add(AttentionGradient{{.scale = scale, .has_keep = has_keep}}, operands);

  // Masks are seldom trainable, and otherwise these nodes are removed as dead code.
  const Value of_kept = matmul(pass.gradient, transpose(pass.inputs[2], -1, -2));
  const Value of_probabilities = has_keep ? of_kept * pass.inputs.back() : of_kept;
  if (has_bias)
    gradients.push_back(Softmax().gradient({.output = probabilities, .gradient = of_probabilities})[0]);
  if (has_keep) gradients.push_back(of_kept * probabilities);
  return gradients;
}

Types AttentionGradient::infer(const Types& inputs) const {
  require(inputs.size() >= 5, "the gradient of attention cannot take these inputs");
  const Types outputs = forward.infer({inputs.begin(), inputs.end() - 2});
  require_type("the gradient", inputs.end()[-2], outputs[0]);
  require_type("the probabilities", inputs.back(), outputs[1]);
  return {inputs.begin(), inputs.begin() + 3};
}

}  // namespace redpoll::graph
