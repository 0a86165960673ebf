#include "engine/compile/graph_passes/rewrite.h"

#include <algorithm>
#include <unordered_map>

namespace redpoll::compile {
namespace {

using namespace graph;

bool is_needed(const Node& node, const std::vector<int>& uses) {
  const auto first = uses.begin() + node.first;
  return std::any_of(first, first + std::ssize(node.types), [](int count) { return count > 0; });
}

// Common subexpression elimination: adds a node to a graph, unless that has an equal one already.
class CommonSubexpressions {
 public:
  explicit CommonSubexpressions(Graph& graph) : graph_(graph) {}

  Values add(const Node& node, const Values& inputs) {
    const size_t key = hash(node, inputs);
    const auto same_value = [](ValueId id, Value input) { return id == input.id(); };
    for (auto [entry, end] = known_.equal_range(key); entry != end; ++entry) {
      const Node& candidate = entry->second[0].node();
      if (candidate.primitive == node.primitive &&
          std::equal(candidate.inputs.begin(), candidate.inputs.end(), inputs.begin(), inputs.end(),
                     same_value)) {
        return entry->second;
      }
    }
    return known_.emplace(key, graph_.add(node.primitive, inputs))->second;
  }

 private:
  // Leaves, and the many slices of one value, differ only in their attributes, so those are hashed too.
  static size_t hash(const Node& node, const Values& inputs) {
    size_t key = node.primitive.index();
    const auto mix = [&](auto part) { key = key * 1000003 + std::hash<decltype(part)>()(part); };
    for (const Value& input : inputs) mix(input.id());
    for (const int64_t size : node.types[0].shape) mix(size);
    if (const auto* state = node.as<State>()) mix(state->index);
    if (const auto* slice = node.as<Slice>()) mix(slice->range.start);
    if (const auto* splat = node.as<Splat>()) mix(splat->value);
    if (const auto* uniform = node.as<Uniform>()) mix(uniform->stream);
    if (const auto* constant = node.as<Constant>()) mix(constant->tensor.get());
    return key;
  }

  Graph& graph_;
  std::unordered_multimap<size_t, Values> known_;
};

}  // namespace

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.value_count());
  for (const Outcome& outcome : graph.outcomes) ++uses[outcome.value];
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
  CommonSubexpressions common(result);
  Values replacements(graph.value_count());
  Values inputs;
  for (const Node& node : graph.nodes()) {
    if (!is_needed(node, uses)) continue;
    inputs.clear();
    for (const ValueId input : node.inputs) inputs.push_back(replacements[input]);
    result.current_origin = node.origin;
    Values outputs = rule(result, node, inputs);
    if (outputs.empty()) outputs = common.add(node, inputs);
    for (size_t i = 0; i < node.types.size(); ++i) {
      RP_CHECK(outputs[i].type() == node.types[i]);
      replacements[node.first + i] = outputs[i];
    }
  }
  for (Outcome outcome : graph.outcomes) {
    outcome.value = replacements[outcome.value].id();
    result.outcomes.push_back(outcome);
  }
  return result;
}

Graph prune(const Graph& graph) {
  return rewrite(graph, [](Graph&, const Node&, const Values&) { return Values(); });
}

Matcher::Matcher(const Graph& graph)
    : graph_(graph),
      uses_(count_uses(graph)),
      consumers_(graph.value_count()),
      replaced_(graph.value_count()) {
  for (const Node& node : graph.nodes()) {
    if (uses_[node.first] == 0) continue;
    for (const Id input : node.inputs) consumers_[input] = &node;
  }
}

Graph Matcher::apply(const Graph& graph, std::initializer_list<Replacement> replacements) {
  Matcher matcher(graph);
  return rewrite(graph, [&](Graph& into, const Node& node, const Values& inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) matcher.replaced_[node.inputs[i]] = inputs[i];
    for (const Replacement replacement : replacements) {
      const Value replaced = replacement(matcher, node);
      if (!replaced) continue;
      Values outputs = {replaced};
      for (size_t i = 1; i < node.types.size(); ++i) {
        RP_CHECK(matcher.uses_[node.first + i] == 0);
        outputs.push_back(into.add_one(Splat{0, node.types[i]}));
      }
      return outputs;
    }
    return Values();
  });
}

std::optional<double> Matcher::number(Id value) const {
  const auto* splat = graph_.producer(value).as<Splat>();
  return splat != nullptr ? std::optional(splat->value) : std::nullopt;
}

const Node* Matcher::single_use(Id value, Function function) const {
  const Node* node = single_use<Map>(value);
  return node != nullptr && applies(*node, function) ? node : nullptr;
}

std::optional<Matcher::Id> Matcher::other_operand(const Node* node, double wanted) const {
  for (size_t side = 0; side < 2 && node != nullptr; ++side) {
    const std::optional<double> found = number(node->inputs[side]);
    if (found && static_cast<float>(*found) == static_cast<float>(wanted)) return node->inputs[1 - side];
  }
  return std::nullopt;
}

std::pair<Matcher::Id, double> Matcher::without_factor(Id value) const {
  if (const Node* quotient = single_use(value, Function::kDivide)) {
    const std::optional<double> divisor = number(quotient->inputs[1]);
    if (divisor && *divisor != 0) return {quotient->inputs[0], 1 / *divisor};
  }
  const Node* product = single_use(value, Function::kMultiply);
  for (size_t side = 0; side < 2 && product != nullptr; ++side) {
    if (const std::optional<double> factor = number(product->inputs[side]))
      return {product->inputs[1 - side], *factor};
  }
  return {value, 1};
}

bool applies(const Node& node, Function function) {
  const auto* mapping = node.as<Map>();
  return mapping != nullptr && mapping->function == function && node.types[0].dtype != kInt;
}

}  // namespace redpoll::compile
