// What the graph passes are built on: copying a graph under a rewrite rule, and matching patterns in it.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "engine/graph/graph.h"

namespace redpoll::compile {

/// For each value, how many outcomes and needed nodes read it. A node is needed if an outcome depends on it.
std::vector<int> count_uses(const graph::Graph& graph);

/// Given a node and its inputs in the new graph, builds what replaces its outputs. It returns nothing to keep
/// the node.
using Rule =
    std::function<graph::Values(graph::Graph& into, const graph::Node& node, const graph::Values& inputs)>;

/// A copy of the graph under `rule`, with dead code removed and common subexpressions merged.
graph::Graph rewrite(const graph::Graph& graph, const Rule& rule);

/// The same without a rule.
graph::Graph prune(const graph::Graph& graph);

/// For rules that look several nodes deep. They match in the old graph, whose use counts are known, and build
/// in the new one.
class Matcher {
 public:
  using Id = graph::ValueId;
  /// Builds what replaces a node's first output, or returns none to keep the node.
  using Replacement = graph::Value (*)(const Matcher& matcher, const graph::Node& node);

  /// Tries the replacements in order on each node.
  static graph::Graph apply(const graph::Graph& graph, std::initializer_list<Replacement> replacements);

  const graph::Graph& graph() const { return graph_; }
  /// The counterpart in the new graph of an old value that the current node depends on.
  graph::Value mapped(Id value) const { return replaced_[value]; }
  /// The node that reads it, if just one does.
  const graph::Node* only_consumer(Id value) const { return uses_[value] == 1 ? consumers_[value] : nullptr; }
  /// Its value, if it is a splat.
  std::optional<double> number(Id value) const;

  /// The node that makes a value, if it is a P, and only one node reads the value.
  template <class P>
  const graph::Node* single_use(Id value) const {
    const graph::Node& node = graph_.producer(value);
    return uses_[value] == 1 && node.is<P>() ? &node : nullptr;
  }
  const graph::Node* single_use(Id value, graph::Function function) const;

  /// For `x + wanted` or `x * wanted`, in either order: x. The node may be null.
  std::optional<Id> other_operand(const graph::Node* node, double wanted) const;
  /// Splits `x * c` or `x / c` into x and its constant factor. Any other value is itself times 1.
  std::pair<Id, double> without_factor(Id value) const;

 private:
  explicit Matcher(const graph::Graph& graph);

  const graph::Graph& graph_;
  std::vector<int> uses_;
  std::vector<const graph::Node*> consumers_;
  graph::Values replaced_;
};

/// Whether the node is a Map of that function, and not of integers.
bool applies(const graph::Node& node, graph::Function function);

/// Tries `match(a, b)` on the operands of a product of floats, both ways round. The node may be null.
template <class Match>
graph::Value match_product(const graph::Node* node, Match match) {
  if (node == nullptr || !applies(*node, graph::Function::kMultiply) || node->types[0].dtype != graph::kFloat)
    return {};
  const graph::Value found = match(node->inputs[0], node->inputs[1]);
  return found ? found : match(node->inputs[1], node->inputs[0]);
}

}  // namespace redpoll::compile
