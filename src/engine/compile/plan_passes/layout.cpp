#include "engine/compile/plan_passes/layout.h"

#include "engine/compile/graph_passes/rewrite.h"

namespace redpoll::compile {
namespace {

using namespace graph;
using Wish = std::optional<AxisOrder>;

// What a node would like of one input, given what is wanted of its output.
Wish wish_for_input(const Graph& graph, const Node& node, size_t input, const Wish& wanted) {
  const Shape& shape = graph.type(node.inputs[input]).shape;
  AxisOrder row_major = row_major_order(shape.size());
  if (node.is_any<MatMul>()) return input == 1 ? Wish(row_major) : Wish();
  if (node.is_any<Reduce, Attention, AttentionGradient>()) return {};
  if (!node.is_view() && !node.is_any<Spread, Concat, Detach, Map, Cast>()) return row_major;
  if (!wanted) return {};

  if (const Permute* permute = node.as<Permute>()) {
    AxisOrder order;
    for (const int64_t axis : *wanted) order.push_back(permute->order[axis]);
    return order;
  }
  if (const Reshape* reshape = node.as<Reshape>()) {
    const auto strides = reshaped_strides(reshape->shape, dense_strides(reshape->shape, *wanted), shape);
    return strides ? order_of(*strides) : row_major;
  }
  return wanted;
}

}  // namespace

std::vector<Wish> wanted_orders(const Graph& graph, const StateLayout& layout) {
  std::vector<Wish> wanted(graph.value_count());
  for (const Outcome& outcome : graph.outcomes) {
    wanted[outcome.value] =
        outcome.state >= 0 ? layout[outcome.state] : row_major_order(graph.type(outcome.value).shape.size());
  }
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      if (Wish wish = wish_for_input(graph, *node, i, wanted[node->first]))
        wanted[node->inputs[i]] = std::move(wish);
    }
  }
  return wanted;
}

void fit_state_layout(const Graph& forward, StateLayout& layout) {
  const Graph graph = prune(forward);
  const std::vector<Wish> wanted = wanted_orders(graph, layout);
  for (const Node& node : graph.nodes()) {
    const State* state = node.as<State>();
    if (const Wish& wish = wanted[node.first]; state != nullptr && wish) layout[state->index] = *wish;
  }
}

}  // namespace redpoll::compile
