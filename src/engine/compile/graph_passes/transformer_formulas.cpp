#include "engine/compile/graph_passes/transformer_formulas.h"

#include <algorithm>

#include "engine/graph/ops.h"

namespace redpoll::compile {
namespace {

using namespace graph;
using enum Function;
using Id = Matcher::Id;

// With no more keys than this, a query's probabilities take no more memory than its query, key and value, and
// storing them saves a fifth of the arithmetic.
constexpr int64_t kMaxStoredKeys = 128;
// An adapter's rank is at most this share of its outputs.
constexpr int64_t kAdapterShare = 8;

struct Scores {
  Id query;
  Id transposed_key;
  std::optional<Id> bias;
  double scale;
};

// Matches `query key' * scale + bias`, where the last two may be missing.
std::optional<Scores> match_scores(const Matcher& m, Id scores) {
  const auto as_product = [&](Id value, std::optional<Id> bias) -> std::optional<Scores> {
    const auto [inner, factor] = m.without_factor(value);
    const Node* product = m.single_use<MatMul>(inner);
    if (product == nullptr) return {};
    return Scores{product->inputs[0], product->inputs[1], bias, factor};
  };
  const Node* biased = m.single_use(scores, kAdd);
  if (biased == nullptr) return as_product(scores, {});
  const std::optional<Scores> found = as_product(biased->inputs[0], biased->inputs[1]);
  return found ? found : as_product(biased->inputs[1], biased->inputs[0]);
}

// The [..., heads, repeats, S, D] of which `x` is the merged form, if it is a broadcast.
Value repeated_heads(Value x) {
  if (made_by<Reshape>(x) == nullptr || made_by<Broadcast>(x.input(0)) == nullptr) return {};
  const Shape& wide = x.input(0).shape();
  const bool merges_heads = std::ssize(wide) == x.rank() + 1 &&
                            std::equal(wide.end() - 2, wide.end(), x.shape().end() - 2) &&
                            wide.end()[-4] * wide.end()[-3] == x.size(-3);
  return merges_heads ? x.input(0) : Value();
}

// With another axis for the queries of a group, that group's key and value have no stride along it.
void group_queries(Values& operands) {
  const Value key = repeated_heads(operands[1]);
  const Value value = repeated_heads(operands[2]);
  if (!key || !value || !std::equal(key.shape().begin(), key.shape().end() - 1, value.shape().begin()))
    return;
  for (Value& operand : operands) {
    Shape shape = key.shape();
    std::copy(operand.shape().end() - 2, operand.shape().end(), shape.end() - 2);
    operand = reshape(operand, shape);
  }
  operands[1] = key;
  operands[2] = value;
}

// Undoes a transposition of the last two axes where it can, so that what was transposed shows.
Value transposed(Value x) {
  const auto* inner = made_by<Permute>(x);
  if (inner == nullptr) return transpose(x, -1, -2);
  Axes order = inner->order;
  std::iter_swap(order.end() - 1, order.end() - 2);
  return permute(x.input(0), order);
}

// What is broadcast, if the value is the same along its last axis.
std::optional<Id> same_along_rows(const Matcher& m, Id value) {
  const Node& node = m.graph().producer(value);
  if (!node.is<Broadcast>() || m.graph().type(node.inputs[0]).shape.back() != 1) return {};
  return node.inputs[0];
}

// The epsilon, if `factor` is `1 / sqrt(mean(x * x) + epsilon)` along the last axis.
std::optional<double> rms_epsilon(const Matcher& m, Id x, Id factor) {
  const std::optional<Id> each = same_along_rows(m, factor);
  const Node* inverse = each ? m.single_use(*each, kDivide) : nullptr;
  const Node* root = inverse != nullptr && m.number(inverse->inputs[0]) == 1.0
                         ? m.single_use(inverse->inputs[1], kSqrt)
                         : nullptr;
  const Node* shifted = root != nullptr ? m.single_use(root->inputs[0], kAdd) : nullptr;
  if (shifted == nullptr) return {};
  const auto [total, share] = m.without_factor(shifted->inputs[0]);
  const Node* sum = m.single_use<Reduce>(total);
  const Node* square = sum != nullptr ? m.single_use(sum->inputs[0], kMultiply) : nullptr;
  const Type& type = m.graph().type(x);
  const bool fits = square != nullptr && square->inputs == std::vector{x, x} &&
                    *sum->as<Reduce>() == Reduce{Reduction::kSum, {type.rank() - 1}} &&
                    share == 1 / static_cast<double>(type.shape.back());
  return fits ? m.number(shifted->inputs[1]) : std::nullopt;
}

// The vector, if `value` repeats one for each row.
Value per_column(const Matcher& m, Id value) {
  const Node& node = m.graph().producer(value);
  if (!node.is<Broadcast>()) return {};
  const Shape& own = m.graph().type(node.inputs[0]).shape;
  const int64_t columns = node.types[0].shape.back();
  return own.back() == columns && element_count(own) == columns ? reshape(m.mapped(node.inputs[0]), {columns})
                                                                : Value();
}

Value rms_norm(const Matcher& m, const Node* product, Value weight) {
  return match_product(product, [&](Id input, Id factor) {
    const std::optional<double> epsilon = rms_epsilon(m, input, factor);
    if (!epsilon) return Value();
    const Value x = m.mapped(input);
    const Type vector{kFloat, {x.size(-1)}};
    const Value y =
        x.graph().add_one(Normalize{.epsilon = *epsilon, .centres = false},
                          {reshape(x, {x.count() / x.size(-1), 1, x.size(-1)}),
                           weight ? weight : splat(x.graph(), 1, vector), splat(x.graph(), 0, vector)});
    return reshape(y, x.shape());
  });
}

// Whether `turned` is `concat(-x[half:], x[:half])` along the last axis.
bool is_turned(const Matcher& m, Id turned, Id x) {
  const Type& type = m.graph().type(x);
  const Node* both = m.single_use<Concat>(turned);
  if (both == nullptr || both->inputs.size() != 2 || type.shape.back() % 2 != 0) return false;
  const int64_t half = type.shape.back() / 2;
  const auto is_half = [&](Id part, int64_t start) {
    const Node& node = m.graph().producer(part);
    return node.is<Slice>() && node.inputs[0] == x &&
           node.as<Slice>()->range == Range{type.rank() - 1, start, half, 1};
  };
  const Node* negated = m.single_use(both->inputs[0], kNegate);
  return negated != nullptr && is_half(negated->inputs[0], half) && is_half(both->inputs[1], 0);
}

}  // namespace

Value match_attention(const Matcher& m, const Node& node) {
  if (!node.is<MatMul>() || node.types[0].rank() < 3) return {};
  // Dropout and a mask may each contribute a `keep`.
  Id weights = node.inputs[0];
  std::vector<Id> keeps;
  for (const Node* product = nullptr;
       keeps.size() < 2 && (product = m.single_use(weights, kMultiply)) != nullptr;) {
    keeps.push_back(product->inputs[1]);
    weights = product->inputs[0];
  }
  const Node* softmax = m.single_use<Softmax>(weights);
  const std::optional<Scores> scores =
      softmax != nullptr && !softmax->as<Softmax>()->log ? match_scores(m, softmax->inputs[0]) : std::nullopt;
  if (!scores) return {};

  Values operands = {m.mapped(scores->query), transposed(m.mapped(scores->transposed_key)),
                     m.mapped(node.inputs[1])};
  const bool stores = operands[1].size(-2) <= kMaxStoredKeys;
  if (scores->bias) operands.push_back(m.mapped(*scores->bias));
  // Over many keys, a factor for each query is cheaper on the result.
  Value keep;
  Value row_factor;
  for (const Id one : keeps) {
    const std::optional<Id> each = stores ? std::nullopt : same_along_rows(m, one);
    Value& product = each ? row_factor : keep;
    product = product ? product * m.mapped(each.value_or(one)) : m.mapped(each.value_or(one));
  }
  if (keep) operands.push_back(keep);
  if (!stores) group_queries(operands);
  const Attention fused{
      .scale = scores->scale, .has_bias = scores->bias.has_value(), .has_keep = bool(keep), .stores = stores};
  const Value result = reshape(operands[0].graph().add_one(fused, operands), node.types[0].shape);
  return row_factor ? result * row_factor : result;
}

Value match_rms_norm(const Matcher& m, const Node& node) {
  if (node.types[0].rank() == 0) return {};
  const Value weighted = match_product(&node, [&](Id normalised, Id weights) {
    const Node* product = m.single_use(normalised, kMultiply);
    const Value weight = product != nullptr ? per_column(m, weights) : Value();
    return weight ? rms_norm(m, product, weight) : Value();
  });
  return weighted ? weighted : rms_norm(m, &node, {});
}

Value match_rotary(const Matcher& m, const Node& node) {
  if (!applies(node, kAdd) || node.types[0].rank() == 0) return {};
  return match_product(m.single_use(node.inputs[0], kMultiply), [&](Id x, Id cos) {
    return match_product(m.single_use(node.inputs[1], kMultiply), [&](Id turned, Id sin) {
      if (!is_turned(m, turned, x)) return Value();
      return m.mapped(x).graph().add_one(Rotary{}, {m.mapped(x), m.mapped(cos), m.mapped(sin)});
    });
  });
}

Value match_scaled_adapter(const Matcher& m, const Node& node) {
  return match_product(&node, [&](Id result, Id factor) {
    const std::optional<double> number = m.number(factor);
    if (const Node* view = m.single_use<Reshape>(result)) result = view->inputs[0];
    const Node* product = number ? m.single_use<MatMul>(result) : nullptr;
    if (product == nullptr || product->types[0].rank() != 2) return Value();
    const Value narrow = m.mapped(product->inputs[0]);
    if (narrow.size(1) * kAdapterShare > product->types[0].shape[1]) return Value();
    return reshape(matmul(narrow * *number, m.mapped(product->inputs[1])), node.types[0].shape);
  });
}

}  // namespace redpoll::compile
