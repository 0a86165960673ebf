// Layout propagation: each consumer's preferred axis order is passed back to its producer, through views and
// elementwise nodes. In
//
//   y = matmul(x, permute(w))
//
// the product prefers its right operand row-major, so w is stored transposed and the permutation costs
// nothing.
#pragma once

#include <optional>
#include <vector>

#include "engine/compile/storage.h"
#include "engine/graph/graph.h"

namespace redpoll::compile {

/// For each value, the axis order that its first consumer with a preference can read without a copy; none if
/// no consumer has one.
std::vector<std::optional<AxisOrder>> propagate_layouts(const graph::Graph& graph, const StateLayout& layout);

/// Changes `layout` so that each state is stored in the order in which this forward graph's kernels read it.
void fit_state_layout(const graph::Graph& forward, StateLayout& layout);

}  // namespace redpoll::compile
