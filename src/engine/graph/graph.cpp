#include "engine/graph/graph.h"

#include <array>
#include <map>

namespace redpoll::graph {
namespace {

// Far more than any model for a device has. It bounds the memory that a model file can ask for.
constexpr size_t kMaxNodes = 2'000'000;
// Lowering and compiling follow a chain of views back to its source, at each use.
constexpr int32_t kMaxSelectionDepth = 1000;

Signature signature_of(const Primitive& primitive) {
  return std::visit([]<class P>(const P&) { return P::kSignature; }, primitive);
}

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

std::string_view name_of(const Primitive& primitive) { return signature_of(primitive).name; }

std::string attributes_of(const Primitive& primitive) {
  return std::visit(
      [](const auto& one) {
        if constexpr (requires { one.attributes(); }) return one.attributes();
        return std::string();
      },
      primitive);
}

Types infer(const Primitive& primitive, const Types& inputs) {
  const Signature signature = signature_of(primitive);
  require(signature.inputs == kAnyCount ? !inputs.empty() : signature.inputs == std::ssize(inputs),
          signature.name, " cannot take ", inputs.size(), " inputs");
  Types outputs = std::visit([&](const auto& one) { return one.infer(inputs); }, primitive);
  for (const Type& type : outputs) {
    const Result<int64_t> count = checked_element_count(type.shape);
    if (!count.ok()) throw Refusal{count.error()};
  }
  return outputs;
}

std::optional<Values> differentiate(const Primitive& primitive, const Backward& pass) {
  return std::visit(
      [&](const auto& one) -> std::optional<Values> {
        if constexpr (requires { one.gradient(pass); }) return one.gradient(pass);
        return std::nullopt;
      },
      primitive);
}

Values Graph::add(Primitive primitive, const Values& inputs) {
  require(nodes_.size() < kMaxNodes, "the graph has more nodes than the limit of ", kMaxNodes);
  Node node{.primitive = std::move(primitive),
            .first = static_cast<ValueId>(value_count()),
            .origin = current_origin};
  for (const Value& input : inputs) {
    RP_CHECK(input && &input.graph() == this);
    node.inputs.push_back(input.id());
  }
  node.types = infer(node.primitive, map_each(inputs, &Value::type));
  if (node.is_selection()) node.selection_depth = inputs[0].node().selection_depth + 1;
  require(node.selection_depth <= kMaxSelectionDepth, "the limit is ", kMaxSelectionDepth, " views of views");

  Values outputs;
  for (size_t i = 0; i < node.types.size(); ++i) {
    outputs.emplace_back(*this, static_cast<ValueId>(producers_.size()));
    producers_.push_back(static_cast<int32_t>(nodes_.size()));
  }
  nodes_.push_back(std::move(node));
  return outputs;
}

const Type& Graph::type(ValueId value) const {
  const Node& node = producer(value);
  return node.types[value - node.first];
}

const Type& Value::type() const { return graph_->type(id_); }

int64_t Value::size(int64_t axis) const {
  require(axis >= -rank() && axis < rank(), "axis ", axis, " is out of range for ", type());
  return shape()[axis < 0 ? axis + rank() : axis];
}

const Node& Value::node() const { return graph_->producer(id_); }

Value Value::input(size_t index) const { return {*graph_, node().inputs[index]}; }

std::string to_text(const Graph& graph) {
  std::string out;
  for (const Node& node : graph.nodes()) {
    std::vector<std::string> outputs;
    ValueId next = node.first;
    for (const Type& type : node.types) outputs.push_back(text("%", next++, ": ", type));
    const auto inputs = map_each(node.inputs, [](ValueId input) { return text("%", input); });

    const std::string attributes = attributes_of(node.primitive);
    const std::string& origin = graph.origins[node.origin];
    out += text(join(outputs), " = ", name_of(node.primitive),
                attributes.empty() ? "" : text("<", attributes, ">"), "(", join(inputs), ")",
                origin.empty() ? "" : text("  # ", origin), "\n");
  }
  constexpr std::array<std::string_view, 4> kRoles = {"output", "loss", "gradient of state", "next state"};
  for (const Outcome& outcome : graph.outcomes) {
    out += text(kRoles[static_cast<size_t>(outcome.role)], outcome.state < 0 ? "" : text(" ", outcome.state),
                ": %", outcome.value, "\n");
  }
  return out;
}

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
