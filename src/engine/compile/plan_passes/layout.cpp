#include "engine/compile/plan_passes/layout.h"

#include "engine/compile/graph_passes/rewrite.h"

namespace redpoll::compile {
namespace {

using namespace graph;
using Preference = std::optional<AxisOrder>;

// The order that a node prefers for one input, given the order that is preferred for its output.
Preference input_preference(const Graph& graph, const Node& node, size_t input, const Preference& preferred) {
  const Shape& shape = graph.type(node.inputs[input]).shape;
  AxisOrder row_major = row_major_order(shape.size());
  if (node.is<MatMul>()) return input == 1 ? Preference(row_major) : Preference();
  if (node.is<Reduce, Attention, AttentionGradient, Rotary>()) return {};
  if (!node.is_view() && !node.is<Spread, Concat, Detach, Map, Cast>()) return row_major;
  if (!preferred) return {};

  if (const Permute* permute = node.as<Permute>()) return reordered(permute->order, *preferred);
  if (const Reshape* reshape = node.as<Reshape>()) {
    const auto strides = reshaped_strides(reshape->shape, dense_strides(reshape->shape, *preferred), shape);
    return strides ? order_of(*strides) : row_major;
  }
  return preferred;
}

}  // namespace

std::vector<Preference> propagate_layouts(const Graph& graph, const StateLayout& layout) {
  std::vector<Preference> preferred(graph.value_count());
  for (const Outcome& outcome : graph.outcomes) {
    preferred[outcome.value] =
        outcome.state >= 0 ? layout[outcome.state] : row_major_order(graph.type(outcome.value).shape.size());
  }
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      if (Preference preference = input_preference(graph, *node, i, preferred[node->first]))
        preferred[node->inputs[i]] = std::move(preference);
    }
  }
  return preferred;
}

void fit_state_layout(const Graph& forward, StateLayout& layout) {
  const Graph graph = prune(forward);
  const std::vector<Preference> preferred = propagate_layouts(graph, layout);
  for (const Node& node : graph.nodes()) {
    const State* state = node.as<State>();
    // A matrix of the base is read where it lies. Only a convolution's filter needs another order.
    if (state != nullptr && state->packing &&
        (state->is_reduced() || state->packing->columns() == state->type.shape[1]))
      continue;
    if (const Preference& preference = preferred[node.first]; state != nullptr && preference)
      layout[state->index] = *preference;
  }
}

}  // namespace redpoll::compile
