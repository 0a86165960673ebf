#include "engine/compile/graph_passes/matcher.h"

namespace redpoll::compile {

using namespace graph;

Matcher::Matcher(const Graph& graph)
    : graph_(graph), uses_(count_uses(graph)), readers_(graph.value_count()), replaced_(graph.value_count()) {
  for (const Node& node : graph.nodes()) {
    if (uses_[node.first] == 0) continue;
    for (const Id input : node.inputs) readers_[input] = &node;
  }
}

Graph Matcher::apply(const Graph& graph, std::initializer_list<Replacement> replacements) {
  Matcher matcher(graph);
  return rewrite(graph, [&](Graph& /*into*/, const Node& node, const Values& inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) matcher.replaced_[node.inputs[i]] = inputs[i];
    for (const Replacement replacement : replacements) {
      if (const Value replaced = replacement(matcher, node)) return Values{replaced};
    }
    return Values();
  });
}

std::optional<double> Matcher::number(Id value) const {
  const auto* splat = graph_.producer(value).as<Splat>();
  return splat != nullptr ? std::optional(splat->value) : std::nullopt;
}

const Node* Matcher::sole(Id value, Function function) const {
  const Node* node = sole<Map>(value);
  return node != nullptr && applies(*node, function) ? node : nullptr;
}

std::optional<Matcher::Id> Matcher::beside(const Node* node, double wanted) const {
  for (size_t side = 0; side < 2 && node != nullptr; ++side) {
    const std::optional<double> found = number(node->inputs[side]);
    if (found && static_cast<float>(*found) == static_cast<float>(wanted)) return node->inputs[1 - side];
  }
  return std::nullopt;
}

bool applies(const Node& node, Function function) {
  const auto* mapping = node.as<Map>();
  return mapping != nullptr && mapping->function == function && node.types[0].dtype != kInt;
}

}  // namespace redpoll::compile
