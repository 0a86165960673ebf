// Three passes that replace a subgraph by a cheaper equivalent, whether an operator was lowered to that
// subgraph or a model spells it out:
//
//   fuse_formulas            x * sigmoid(x)                  ->  silu(x); also GELU, ReLU6 and those of
//   transformers fuse_patterns            gather(log_softmax(x), labels)  ->  log_likelihood(x, labels)
//                            max_pool(relu(x))               ->  relu(max_pool(x))
//   fuse_gradient_formulas   g * (1 - y * y)                 ->  tanh_gradient(g, y); also sigmoid's
#include <cmath>
#include <numbers>

#include "engine/compile/graph_passes/rewrite.h"
#include "engine/compile/graph_passes/transformer_formulas.h"
#include "engine/compile/passes.h"
#include "engine/graph/ops.h"

namespace redpoll::compile {
namespace {

using namespace graph;

// Cross-entropy needs only one log-probability of each row, and its gradient comes out of the same pass.
Values log_likelihood(const std::vector<int>& uses, const Node& gather, const Values& inputs) {
  const auto* softmax = made_by<Softmax>(inputs[0]);
  if (softmax == nullptr || !softmax->log || uses[gather.inputs[0]] != 1) return {};
  if (gather.as<Gather>()->axis != inputs[0].rank() - 1 || inputs[1].size(-1) != 1) return {};
  return inputs[0].graph().add(LogLikelihood{}, {inputs[0].input(0), inputs[1]});
}

// The two commute. With the pool first, the large image is dead after it, and ReLU and its gradient work on
// the small one.
Values pool_before_relu(const Graph& graph, const std::vector<int>& uses, const Node& pool, Value input) {
  const bool argmax_is_used = uses[pool.first + 1] > 0;
  if (argmax_is_used || uses[pool.inputs[0]] != 1) return {};
  const auto* view = made_by<Permute>(input);
  if (view != nullptr && uses[graph.producer(pool.inputs[0]).inputs[0]] != 1) return {};
  const Value activation = view != nullptr ? input.input(0) : input;
  const auto* mapping = made_by<Map>(activation);
  if (mapping == nullptr || mapping->function != Function::kRelu) return {};

  const Value image = view != nullptr ? permute(activation.input(0), view->order) : activation.input(0);
  const Values pooled = input.graph().add(pool.primitive, {image});
  return {relu(pooled[0]), pooled[1]};
}

using enum Function;
using Id = Matcher::Id;

// x / 2 * (1 + erf(x / sqrt(2)))
Value gelu(const Matcher& m, const Node& node) {
  return match_product(&node, [&](Id half, Id step) {
    const std::optional<Id> x = m.other_operand(m.single_use(half, kMultiply), 0.5);
    const std::optional<Id> curve = m.other_operand(m.single_use(step, kAdd), 1);
    const Node* error = curve ? m.single_use(*curve, kErf) : nullptr;
    if (!x || error == nullptr) return Value();
    const auto [inner, factor] = m.without_factor(error->inputs[0]);
    return inner == *x && std::fabs(factor * std::numbers::sqrt2 - 1) < 1e-7 ? map(kGelu, {m.mapped(*x)})
                                                                             : Value();
  });
}

// x * sigmoid(x)
Value silu(const Matcher& m, const Node& node) {
  return match_product(&node, [&](Id x, Id share) {
    const Node* curve = m.single_use(share, kSigmoid);
    return curve != nullptr && curve->inputs[0] == x ? map(kSilu, {m.mapped(x)}) : Value();
  });
}

// gate(cap <= x ? cap : x, x)
Value capped_relu(const Matcher& m, const Node& node) {
  const Node* upper = applies(node, kGate) ? m.single_use(node.inputs[0], kSelect) : nullptr;
  const Node* high = upper != nullptr ? m.single_use(upper->inputs[0], kLessEqual) : nullptr;
  if (high == nullptr) return {};
  const Id x = node.inputs[1];
  const std::optional<double> cap = m.number(upper->inputs[1]);
  const bool fits = upper->inputs[2] == x && high->inputs[1] == x && cap && static_cast<float>(*cap) > 0 &&
                    m.number(high->inputs[0]) == cap;
  return fits ? map(kCappedRelu, {m.mapped(x), *cap}) : Value();
}

// The y of `1 - y`.
std::optional<Id> one_minus_operand(const Matcher& m, Id value) {
  const Node* difference = m.single_use(value, kSubtract);
  return difference != nullptr && m.number(difference->inputs[0]) == 1.0
             ? std::optional(difference->inputs[1])
             : std::nullopt;
}

// g * (1 - y) * y, as we and as PyTorch group it.
Value sigmoid_gradient(const Matcher& m, const Node& node) {
  return match_product(&node, [&](Id pair, Id third) {
    return match_product(m.single_use(pair, kMultiply), [&](Id other, Id rest) {
      const std::optional<Id> y = one_minus_operand(m, rest);
      if (y != third && y != other) return Value();
      return map(kSigmoidGradient, {m.mapped(y == third ? other : third), m.mapped(*y)});
    });
  });
}

// g * (1 - y * y)
Value tanh_gradient(const Matcher& m, const Node& node) {
  return match_product(&node, [&](Id g, Id rest) {
    const std::optional<Id> taken = one_minus_operand(m, rest);
    const Node* square = taken ? m.single_use(*taken, kMultiply) : nullptr;
    if (square == nullptr || square->inputs[0] != square->inputs[1]) return Value();
    return map(kTanhGradient, {m.mapped(g), m.mapped(square->inputs[0])});
  });
}

}  // namespace

Graph fuse_patterns(const Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  return rewrite(graph, [&](Graph& /*into*/, const Node& node, const Values& inputs) {
    if (node.is<Gather>()) return log_likelihood(uses, node, inputs);
    return node.is<MaxPool>() ? pool_before_relu(graph, uses, node, inputs[0]) : Values();
  });
}

Graph fuse_formulas(const Graph& graph) {
  return Matcher::apply(
      graph, {gelu, silu, capped_relu, match_attention, match_rms_norm, match_rotary, match_scaled_adapter});
}

Graph fuse_gradient_formulas(const Graph& graph) {
  return Matcher::apply(graph, {sigmoid_gradient, tanh_gradient});
}

}  // namespace redpoll::compile
