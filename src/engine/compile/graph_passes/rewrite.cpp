#include "engine/compile/graph_passes/rewrite.h"

#include <algorithm>
#include <unordered_map>

namespace redpoll::compile {
namespace {

using graph::Graph;
using graph::Node;
using graph::ValueId;
using graph::Values;

bool is_needed(const Node& node, const std::vector<int>& uses) {
  const auto first = uses.begin() + node.first;
  return std::any_of(first, first + std::ssize(node.types), [](int count) { return count > 0; });
}

// Adds nodes to a graph, unless it has the same one already.
class Merger {
 public:
  explicit Merger(Graph& graph) : graph_(graph) {}

  Values add(const Node& node, const Values& inputs) {
    const size_t key = hash(node, inputs);
    const auto same_value = [](ValueId id, graph::Value input) { return id == input.id(); };
    for (auto [entry, end] = known_.equal_range(key); entry != end; ++entry) {
      const Node& twin = entry->second[0].node();
      if (twin.primitive == node.primitive &&
          std::equal(twin.inputs.begin(), twin.inputs.end(), inputs.begin(), inputs.end(), same_value)) {
        return entry->second;
      }
    }
    return known_.emplace(key, graph_.add(node.primitive, inputs))->second;
  }

 private:
  // Leaves, and the many slices of one value, differ only in their attributes; those must spread too.
  static size_t hash(const Node& node, const Values& inputs) {
    size_t key = node.primitive.index();
    const auto mix = [&](auto part) { key = key * 1000003 + std::hash<decltype(part)>()(part); };
    for (const graph::Value& input : inputs) mix(input.id());
    for (const int64_t size : node.types[0].shape) mix(size);
    if (const auto* state = node.as<graph::State>()) mix(state->index);
    if (const auto* slice = node.as<graph::Slice>()) mix(slice->range.start);
    if (const auto* splat = node.as<graph::Splat>()) mix(splat->value);
    if (const auto* uniform = node.as<graph::Uniform>()) mix(uniform->stream);
    if (const auto* constant = node.as<graph::Constant>()) mix(constant->tensor.get());
    return key;
  }

  Graph& graph_;
  std::unordered_multimap<size_t, Values> known_;
};

}  // namespace

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.value_count());
  for (const graph::Outcome& outcome : graph.outcomes) ++uses[outcome.value];
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    if (!is_needed(*node, uses)) continue;
    for (const ValueId input : node->inputs) ++uses[input];
  }
  return uses;
}

Graph rewrite(const Graph& graph, const Rule& rule) {
  const std::vector<int> uses = count_uses(graph);
  Graph result;
  result.origins = graph.origins;
  Merger merger(result);
  Values replacements(graph.value_count());
  Values inputs;
  for (const Node& node : graph.nodes()) {
    if (!is_needed(node, uses)) continue;
    inputs.clear();
    for (const ValueId input : node.inputs) inputs.push_back(replacements[input]);
    result.current_origin = node.origin;
    Values outputs = rule(result, node, inputs);
    if (outputs.empty()) outputs = merger.add(node, inputs);
    for (size_t i = 0; i < node.types.size(); ++i) {
      RP_CHECK(outputs[i].type() == node.types[i]);
      replacements[node.first + i] = outputs[i];
    }
  }
  for (graph::Outcome outcome : graph.outcomes) {
    outcome.value = replacements[outcome.value].id();
    result.outcomes.push_back(outcome);
  }
  return result;
}

Graph prune(const Graph& graph) {
  return rewrite(graph, [](Graph&, const Node&, const Values&) { return Values(); });
}

}  // namespace redpoll::compile
