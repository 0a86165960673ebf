// The compiler: from a graph to a plan. compile.cpp runs the passes in order, and passes.h lists them.
#pragma once

#include "base/result.h"
#include "engine/compile/correction.h"
#include "engine/compile/plan.h"
#include "engine/graph/graph.h"

namespace redpoll::compile {

/// What the plan should compute.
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
  /// For kStep: the optimiser's step is linear in the gradient, so a sparse gradient can be applied row by
  /// row.
  bool updates_are_linear = false;
  /// Only decides what runs in parallel, and never changes a result.
  int threads = 1;
  /// For `plan_bytes`, or 0 for none. If nothing meets it, the result is the smallest plan that was found.
  int64_t budget = 0;
  /// When off, nothing is fused or reordered. Tests compare the two.
  bool optimize = true;
};

/// Only the graph passes, without those that suit just our own kernels: the graph differentiated as the goal
/// asks, and simplified. The .pte writer starts from this.
Result<graph::Graph> transform(const graph::Graph& graph, const Options& options);

Result<Plan> compile(const graph::Graph& graph, const Options& options);

/// The memory of a plan's arena, and of the records of its instructions and their kernels.
int64_t plan_bytes(Plan& plan);
int64_t record_bytes(const Plan& plan);

}  // namespace redpoll::compile
