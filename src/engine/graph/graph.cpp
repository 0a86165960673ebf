#include "engine/graph/graph.h"

namespace redpoll::graph {
namespace {

// Far more than any model for a device has. It bounds the memory that a model file can ask for.
constexpr size_t kMostNodes = 2'000'000;
// Lowering and compiling walk back along such a row, at each use and by recursion.
constexpr int32_t kMostPicksInARow = 1000;

Signature signature_of(const Primitive& primitive) {
  return std::visit([]<class P>(const P&) { return P::kSignature; }, primitive);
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
  require(nodes_.size() < kMostNodes, "the graph has more nodes than the limit of ", kMostNodes);
  Node node{std::move(primitive), {}, {}, static_cast<ValueId>(producers_.size()), current_origin};
  Types input_types;
  input_types.reserve(inputs.size());
  for (const Value& input : inputs) {
    RP_CHECK(input && &input.graph() == this);
    node.inputs.push_back(input.id());
    input_types.push_back(input.type());
  }
  node.types = infer(node.primitive, input_types);
  if (node.is_pick()) node.picks_in_a_row = inputs[0].node().picks_in_a_row + 1;
  require(node.picks_in_a_row <= kMostPicksInARow, "the limit is ", kMostPicksInARow, " views of views");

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

}  // namespace redpoll::graph
