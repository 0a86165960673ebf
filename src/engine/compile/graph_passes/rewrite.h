// The frame of graph-to-graph passes.
#pragma once

#include <functional>
#include <vector>

#include "engine/graph/graph.h"

namespace redpoll::compile {

/// For each value, how many outcomes and needed nodes read it. A node is needed if an outcome depends on it.
std::vector<int> count_uses(const graph::Graph& graph);

/// Given a node and its inputs in the new graph, builds what replaces its outputs; returns none to keep it.
using Rule =
    std::function<graph::Values(graph::Graph& into, const graph::Node& node, const graph::Values& inputs)>;

/// A copy of the graph under `rule`, without the nodes that are not needed, and with equal nodes merged.
graph::Graph rewrite(const graph::Graph& graph, const Rule& rule);

graph::Graph prune(const graph::Graph& graph);

}  // namespace redpoll::compile
