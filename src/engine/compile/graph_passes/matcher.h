// For rules that look several nodes deep. They match in the graph as it was, where it is known who reads
// what.
#pragma once

#include <optional>

#include "engine/compile/graph_passes/rewrite.h"

namespace redpoll::compile {

class Matcher {
 public:
  using Id = graph::ValueId;
  /// Builds what replaces a node's first output, or returns none to keep the node.
  using Replacement = graph::Value (*)(const Matcher& matcher, const graph::Node& node);

  /// Tries the replacements in order on each node.
  static graph::Graph apply(const graph::Graph& graph, std::initializer_list<Replacement> replacements);

  const graph::Graph& graph() const { return graph_; }
  /// What a value below the node at hand has become in the new graph.
  graph::Value now(Id value) const { return replaced_[value]; }
  /// The node that reads it, if just one does.
  const graph::Node* sole_reader(Id value) const { return uses_[value] == 1 ? readers_[value] : nullptr; }
  std::optional<double> number(Id value) const;

  /// The node that makes a value, if it is a P, and only one node reads the value.
  template <class P>
  const graph::Node* sole(Id value) const {
    const graph::Node& node = graph_.producer(value);
    return uses_[value] == 1 && node.as<P>() != nullptr ? &node : nullptr;
  }
  const graph::Node* sole(Id value, graph::Function function) const;

  /// The operand of a sum or a product beside that number, if it has one.
  std::optional<Id> beside(const graph::Node* node, double wanted) const;

 private:
  explicit Matcher(const graph::Graph& graph);

  const graph::Graph& graph_;
  std::vector<int> uses_;
  std::vector<const graph::Node*> readers_;
  graph::Values replaced_;
};

/// Whether the node maps floats by that function.
bool applies(const graph::Node& node, graph::Function function);

}  // namespace redpoll::compile
