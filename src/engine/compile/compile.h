// From a graph to a plan.
#pragma once

#include "base/result.h"
#include "engine/compile/correction.h"
#include "engine/compile/plan.h"
#include "engine/compile/plan_passes/layout.h"
#include "engine/graph/graph.h"

namespace redpoll::compile {

enum class Goal : uint8_t {
  kForward,    // the graph's outcomes as they are
  kGradients,  // those, and the gradients of the loss unless the graph has them already
  kStep,       // the same, but each gradient goes to the optimiser
};

struct Options {
  Goal goal = Goal::kForward;
  StateLayout layout;
  /// For kStep. The reference of state `i` is state `layout.size() + i`, and is laid out alike.
  GradientCorrection correction;
  double max_gradient_norm = 0;
  /// For kStep: the optimiser's step is linear in the gradient, so a sparse one can be taken row by row.
  bool updates_are_linear = false;
  /// Only decides what runs side by side, and never changes a result.
  int threads = 1;
  /// Off, nothing is fused or reordered. Tests compare the two.
  bool optimize = true;
};

/// The graph differentiated as the goal asks, and simplified, without what suits only our own kernels.
Result<graph::Graph> transform(const graph::Graph& graph, const Options& options);

Result<Plan> compile(const graph::Graph& graph, const Options& options);

}  // namespace redpoll::compile
