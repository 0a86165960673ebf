// Stacks long sums of matrix products. A weight that is used at each time step of a recurrent layer has a
// gradient that sums many products of small depth (K), each of which would read and write the whole sum. They
// become one product:
//
//   a1' b1 + a2' b2 + ...   ->   concat(a1, a2, ...)' concat(b1, b2, ...)
//
// A bias's gradient, a sum of sums of rows, is stacked in the same way.
#include <algorithm>

#include "engine/compile/graph_passes/rewrite.h"
#include "engine/compile/passes.h"
#include "engine/graph/ops.h"

namespace redpoll::compile {
namespace {

using namespace graph;
using Id = Matcher::Id;

// A sum of three is more often from a query, a key and a value, whose products are deep already.
constexpr size_t kMinTerms = 4;

// The leaves of a tree of additions, in the order in which their nodes run.
std::vector<Id> terms_of(const Matcher& m, const Node& root) {
  std::vector<Id> terms;
  std::vector<Id> pending = root.inputs;
  while (!pending.empty()) {
    const Id value = pending.back();
    pending.pop_back();
    if (const Node* inner = m.single_use(value, Function::kAdd)) {
      pending.insert(pending.end(), inner->inputs.begin(), inner->inputs.end());
    } else {
      terms.push_back(value);
    }
  }
  std::sort(terms.begin(), terms.end());
  return terms;
}

// A term as `left' right`, or without `left` as the sum of the rows of `right`.
struct Rows {
  Id left = -1;
  Id right = -1;
  bool transposed = false;
};

std::optional<Rows> as_shallow_product(const Matcher& m, Id term) {
  const Node* view = m.single_use<Permute>(term);
  const Node* product = m.single_use<MatMul>(view != nullptr ? view->inputs[0] : term);
  if (product == nullptr || product->types[0].rank() != 2) return std::nullopt;
  const Shape& shape = product->types[0].shape;
  const int64_t depth = m.graph().type(product->inputs[1]).shape[0];
  // Stacking moves the operands, which must not be much more than the result.
  if (depth * (shape[0] + shape[1]) > 2 * shape[0] * shape[1]) return std::nullopt;
  return Rows{product->inputs[0], product->inputs[1], view != nullptr};
}

std::optional<Rows> as_sum_of_rows(const Matcher& m, Id term) {
  while (const Node* view = m.single_use<Reshape>(term)) term = view->inputs[0];
  const Node* total = m.single_use<Reduce>(term);
  if (total == nullptr || total->types[0].rank() != 2 || *total->as<Reduce>() != Reduce{Reduction::kSum, {0}})
    return std::nullopt;
  return Rows{.right = total->inputs[0]};
}

// The backward pass visits the last time step first. Reversing the terms gives the order in which the forward
// pass has stacked them, so that the two concatenations can be merged.
Value stacked(const Matcher& m, const std::vector<Rows>& terms, const Shape& shape) {
  Values lefts;
  Values rights;
  for (auto term = terms.rbegin(); term != terms.rend(); ++term) {
    rights.push_back(m.mapped(term->right));
    if (term->left < 0) continue;
    lefts.push_back(transpose(m.mapped(term->left), 0, 1));
    if (term->transposed) std::swap(lefts.back(), rights.back());
  }
  const Value right = concat(rights, 0);
  return lefts.empty() ? reshape(sum(right, {0}), shape) : matmul(transpose(concat(lefts, 0), 0, 1), right);
}

Value stacked_sum(const Matcher& m, const Node& node) {
  if (!applies(node, Function::kAdd)) return {};
  const Node* reader = m.only_consumer(node.first);
  if (reader != nullptr && applies(*reader, Function::kAdd)) return {};
  const std::vector<Id> terms = terms_of(m, node);
  for (const auto match : {as_shallow_product, as_sum_of_rows}) {
    std::vector<Rows> alike;
    std::vector<Id> others;
    for (const Id term : terms) {
      const std::optional<Rows> rows = match(m, term);
      rows ? alike.push_back(*rows) : others.push_back(term);
    }
    if (alike.size() < kMinTerms) continue;
    Value total = stacked(m, alike, node.types[0].shape);
    for (const Id other : others) total = total + m.mapped(other);
    return total;
  }
  return {};
}

}  // namespace

Graph stack_sums(const Graph& graph) { return Matcher::apply(graph, {stacked_sum}); }

}  // namespace redpoll::compile
