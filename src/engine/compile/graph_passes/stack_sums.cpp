// A weight that is used at each time step has a gradient that sums many shallow products. Each would read and
// write the whole sum; stacked, they are one deep product. A bias is alike.
#include <algorithm>

#include "engine/compile/graph_passes/matcher.h"
#include "engine/compile/passes.h"
#include "engine/graph/ops.h"

namespace redpoll::compile {
namespace {

using namespace graph;
using Id = Matcher::Id;

// Three products are more often a query's, a key's and a value's, which are deep already.
constexpr size_t kLeastTerms = 4;

// In the order in which their nodes run.
std::vector<Id> terms_of(const Matcher& m, const Node& root) {
  std::vector<Id> terms;
  std::vector<Id> pending = root.inputs;
  while (!pending.empty()) {
    const Id value = pending.back();
    pending.pop_back();
    if (const Node* inner = m.sole(value, Function::kAdd)) {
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
  const Node* view = m.sole<Permute>(term);
  const Node* product = m.sole<MatMul>(view != nullptr ? view->inputs[0] : term);
  if (product == nullptr || product->types[0].rank() != 2) return std::nullopt;
  const Shape& shape = product->types[0].shape;
  const int64_t depth = m.graph().type(product->inputs[1]).shape[0];
  // Stacking moves the operands, which must not be much more than the result.
  if (depth * (shape[0] + shape[1]) > 2 * shape[0] * shape[1]) return std::nullopt;
  return Rows{product->inputs[0], product->inputs[1], view != nullptr};
}

std::optional<Rows> as_sum_of_rows(const Matcher& m, Id term) {
  while (const Node* view = m.sole<Reshape>(term)) term = view->inputs[0];
  const Node* total = m.sole<Reduce>(term);
  if (total == nullptr || total->types[0].rank() != 2 || *total->as<Reduce>() != Reduce{Reduction::kSum, {0}})
    return std::nullopt;
  return Rows{.right = total->inputs[0]};
}

// The backward pass runs against time, so the last term goes first: what the forward pass has stacked already
// then lies the same way.
Value stacked(const Matcher& m, const std::vector<Rows>& terms, const Shape& shape) {
  Values lefts;
  Values rights;
  for (auto term = terms.rbegin(); term != terms.rend(); ++term) {
    rights.push_back(m.now(term->right));
    if (term->left < 0) continue;
    lefts.push_back(transpose(m.now(term->left), 0, 1));
    if (term->transposed) std::swap(lefts.back(), rights.back());
  }
  const Value right = concat(rights, 0);
  return lefts.empty() ? reshape(sum(right, {0}), shape) : matmul(transpose(concat(lefts, 0), 0, 1), right);
}

Value batched_sum(const Matcher& m, const Node& node) {
  if (!applies(node, Function::kAdd)) return {};
  const Node* reader = m.sole_reader(node.first);
  if (reader != nullptr && applies(*reader, Function::kAdd)) return {};
  const std::vector<Id> terms = terms_of(m, node);
  for (const auto match : {as_shallow_product, as_sum_of_rows}) {
    std::vector<Rows> alike;
    std::vector<Id> others;
    for (const Id term : terms) {
      const std::optional<Rows> rows = match(m, term);
      rows ? alike.push_back(*rows) : others.push_back(term);
    }
    if (alike.size() < kLeastTerms) continue;
    Value total = stacked(m, alike, node.types[0].shape);
    for (const Id other : others) total = total + m.now(other);
    return total;
  }
  return {};
}

}  // namespace

Graph batch_sums(const Graph& graph) { return Matcher::apply(graph, {batched_sum}); }

}  // namespace redpoll::compile
