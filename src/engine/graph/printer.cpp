#include <array>

#include "engine/graph/graph.h"

namespace redpoll::graph {

std::string to_text(const Graph& graph) {
  std::string out;
  for (const Node& node : graph.nodes()) {
    std::vector<std::string> outputs;
    ValueId next = node.first;
    for (const Type& type : node.types) outputs.push_back(text("%", next++, ": ", type));
    std::vector<std::string> inputs;
    for (const ValueId input : node.inputs) inputs.push_back(text("%", input));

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

}  // namespace redpoll::graph
