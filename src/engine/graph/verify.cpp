#include <map>

#include "engine/graph/graph.h"

namespace redpoll::graph {
namespace {

void check_node(const Graph& graph, const Node& node) {
  Types inputs;
  for (const ValueId input : node.inputs) {
    require(input >= 0 && input < node.first, "it reads %", input, " before that is defined");
    inputs.push_back(graph.type(input));
  }
  require(infer(node.primitive, inputs) == node.types, "its types are not those of its shape rule");
  for (const Type& type : node.types)
    require(type.dtype == computed_as(type.dtype), "the IR has no ", type.dtype);
  require(node.origin >= 0 && node.origin < std::ssize(graph.origins), "its origin is unknown");
}

Status check_outcomes(const Graph& graph) {
  std::map<int32_t, Type> states;
  for (const Node& node : graph.nodes()) {
    if (const State* state = node.as<State>()) states.emplace(state->index, state->type);
  }
  for (const Outcome& outcome : graph.outcomes) {
    if (outcome.value < 0 || static_cast<size_t>(outcome.value) >= graph.value_count()) {
      return invalid("outcome %", outcome.value, " is not defined");
    }
    const Type& type = graph.type(outcome.value);
    if (outcome.role == Role::kLoss && type != Type{kFloat, {}}) return invalid("the loss is ", type);
    const auto state = states.find(outcome.state);
    if (state != states.end() && state->second != type) {
      return invalid("outcome %", outcome.value, " is ", type, ", but its state is ", state->second);
    }
  }
  return {};
}

}  // namespace

Status verify(const Graph& graph) {
  for (const Node& node : graph.nodes()) {
    try {
      check_node(graph, node);
    } catch (const Refusal& refusal) {
      return refusal.error.within("%", node.first, " = ", name_of(node.primitive));
    }
  }
  return check_outcomes(graph);
}

}  // namespace redpoll::graph
