// Choosing how each tensor lies in memory.
#pragma once

#include <optional>
#include <vector>

#include "base/strides.h"
#include "engine/graph/graph.h"

namespace redpoll::compile {

/// The axis order of each state, by its index. Weights stay in it for good, and all plans share it.
using StateLayout = std::vector<AxisOrder>;

/// For each value, the axis order that spares its first demanding reader a copy, if any reader minds.
std::vector<std::optional<AxisOrder>> wanted_orders(const graph::Graph& graph, const StateLayout& layout);

/// Changes `layout` so that each state lies as the kernels of this forward graph read it.
void fit_state_layout(const graph::Graph& forward, StateLayout& layout);

}  // namespace redpoll::compile
