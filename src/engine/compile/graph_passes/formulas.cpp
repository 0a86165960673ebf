// Finding the formulas that have kernels of their own, whether an operator was lowered to them or a model
// spells them out.
#include <cmath>
#include <numbers>

#include "engine/compile/graph_passes/matcher.h"
#include "engine/compile/passes.h"
#include "engine/graph/ops.h"

namespace redpoll::compile {
namespace {

using namespace graph;
using enum Function;
using Id = Matcher::Id;

// Tries `match(a, b)` on the operands of a product of floats, both ways round.
template <class Match>
Value match_product(const Node* node, Match match) {
  if (node == nullptr || !applies(*node, kMultiply) || node->types[0].dtype != kFloat) return {};
  const Value found = match(node->inputs[0], node->inputs[1]);
  return found ? found : match(node->inputs[1], node->inputs[0]);
}

// A value times or over a number; any other is itself times 1.
std::pair<Id, double> without_factor(const Matcher& m, Id value) {
  if (const Node* quotient = m.sole(value, kDivide)) {
    const std::optional<double> divisor = m.number(quotient->inputs[1]);
    if (divisor && *divisor != 0) return {quotient->inputs[0], 1 / *divisor};
  }
  const Node* product = m.sole(value, kMultiply);
  for (size_t side = 0; side < 2 && product != nullptr; ++side) {
    if (const std::optional<double> factor = m.number(product->inputs[side]))
      return {product->inputs[1 - side], *factor};
  }
  return {value, 1};
}

// x / 2 * (1 + erf(x / sqrt(2)))
Value gelu(const Matcher& m, const Node& node) {
  return match_product(&node, [&](Id half, Id step) {
    const std::optional<Id> x = m.beside(m.sole(half, kMultiply), 0.5);
    const std::optional<Id> curve = m.beside(m.sole(step, kAdd), 1);
    const Node* error = curve ? m.sole(*curve, kErf) : nullptr;
    if (!x || error == nullptr) return Value();
    const auto [inner, factor] = without_factor(m, error->inputs[0]);
    return inner == *x && std::fabs(factor * std::numbers::sqrt2 - 1) < 1e-7 ? map(kGelu, {m.now(*x)})
                                                                             : Value();
  });
}

// x * sigmoid(x)
Value silu(const Matcher& m, const Node& node) {
  return match_product(&node, [&](Id x, Id share) {
    const Node* curve = m.sole(share, kSigmoid);
    return curve != nullptr && curve->inputs[0] == x ? map(kSilu, {m.now(x)}) : Value();
  });
}

// gate(cap <= x ? cap : x, x)
Value capped_relu(const Matcher& m, const Node& node) {
  const Node* upper = applies(node, kGate) ? m.sole(node.inputs[0], kSelect) : nullptr;
  const Node* high = upper != nullptr ? m.sole(upper->inputs[0], kLessEqual) : nullptr;
  if (high == nullptr) return {};
  const Id x = node.inputs[1];
  const std::optional<double> cap = m.number(upper->inputs[1]);
  const bool fits = upper->inputs[2] == x && high->inputs[1] == x && cap && static_cast<float>(*cap) > 0 &&
                    m.number(high->inputs[0]) == cap;
  return fits ? map(kCappedRelu, {m.now(x), *cap}) : Value();
}

// query key' * scale + bias, where the last two may be missing. Gives query, key and any bias.
Values operands_of_scores(const Matcher& m, Id scores, Attention& attention) {
  const auto as_product = [&](Id value) {
    const auto [inner, factor] = without_factor(m, value);
    const Node* product = m.sole<MatMul>(inner);
    attention.scale = factor;
    return product != nullptr
               ? Values{m.now(product->inputs[0]), transpose(m.now(product->inputs[1]), -1, -2)}
               : Values();
  };
  const Node* biased = m.sole(scores, kAdd);
  if (biased == nullptr) return as_product(scores);
  attention.has_bias = true;
  for (size_t side = 0; side < 2; ++side) {
    Values operands = as_product(biased->inputs[side]);
    if (operands.empty()) continue;
    operands.push_back(m.now(biased->inputs[1 - side]));
    return operands;
  }
  return {};
}

// (softmax(scores) * keep * keep) value, where dropout and a mask each bring one keep or none.
Value attention(const Matcher& m, const Node& node) {
  if (node.as<MatMul>() == nullptr || node.types[0].rank() < 3) return {};
  Id weights = node.inputs[0];
  std::vector<Id> keeps;
  for (const Node* product = nullptr;
       keeps.size() < 2 && (product = m.sole(weights, kMultiply)) != nullptr;) {
    keeps.push_back(product->inputs[1]);
    weights = product->inputs[0];
  }
  const Node* softmax = m.sole<Softmax>(weights);
  if (softmax == nullptr || softmax->as<Softmax>()->log) return {};
  Attention fused{.has_keep = !keeps.empty()};
  Values operands = operands_of_scores(m, softmax->inputs[0], fused);
  if (operands.empty()) return {};
  operands.insert(operands.begin() + 2, m.now(node.inputs[1]));
  if (fused.has_keep)
    operands.push_back(keeps.size() == 1 ? m.now(keeps[0]) : m.now(keeps[0]) * m.now(keeps[1]));
  return operands[0].graph().add_one(fused, operands);
}

std::optional<Id> taken_from_one(const Matcher& m, Id value) {
  const Node* difference = m.sole(value, kSubtract);
  return difference != nullptr && m.number(difference->inputs[0]) == 1.0
             ? std::optional(difference->inputs[1])
             : std::nullopt;
}

// g * (1 - y) * y, as we and as PyTorch group it.
Value sigmoid_gradient(const Matcher& m, const Node& node) {
  return match_product(&node, [&](Id pair, Id third) {
    return match_product(m.sole(pair, kMultiply), [&](Id other, Id rest) {
      const std::optional<Id> y = taken_from_one(m, rest);
      if (y != third && y != other) return Value();
      return map(kSigmoidGradient, {m.now(y == third ? other : third), m.now(*y)});
    });
  });
}

// g * (1 - y * y)
Value tanh_gradient(const Matcher& m, const Node& node) {
  return match_product(&node, [&](Id g, Id rest) {
    const std::optional<Id> taken = taken_from_one(m, rest);
    const Node* square = taken ? m.sole(*taken, kMultiply) : nullptr;
    if (square == nullptr || square->inputs[0] != square->inputs[1]) return Value();
    return map(kTanhGradient, {m.now(g), m.now(square->inputs[0])});
  });
}

}  // namespace

Graph fuse_formulas(const Graph& graph) {
  return Matcher::apply(graph, {gelu, silu, capped_relu, attention});
}

Graph fuse_gradient_formulas(const Graph& graph) {
  return Matcher::apply(graph, {sigmoid_gradient, tanh_gradient});
}

}  // namespace redpoll::compile
