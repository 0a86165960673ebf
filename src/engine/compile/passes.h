// The passes from graph to graph. Each may throw graph::Refusal.
#pragma once

#include "engine/compile/correction.h"
#include "engine/graph/graph.h"

namespace redpoll::compile {

/// Local rules of algebra: views cancel, arithmetic on known numbers is done, and so on.
graph::Graph simplify(const graph::Graph& graph);

/// Replaces patterns by forms that have a cheaper gradient, so it goes before `add_gradients`.
graph::Graph fuse_patterns(const graph::Graph& graph);

/// Replaces formulas by primitives that only our own kernels have. The first goes before `add_gradients`, and
/// the second after it.
graph::Graph fuse_formulas(const graph::Graph& graph);
graph::Graph fuse_gradient_formulas(const graph::Graph& graph);

/// Turns a long sum of shallow products, or of sums of rows, into one of stacked operands.
graph::Graph batch_sums(const graph::Graph& graph);

/// Has the backward pass make cheap values again instead of keeping them. It goes last, since any rewrite
/// would merge the twins.
graph::Graph recompute(const graph::Graph& graph);

/// Reverse-mode differentiation: adds an outcome for each trainable state that the loss depends on.
void add_gradients(graph::Graph& graph);

/// Applies the formula to each gradient. The reference of state `i` is state `first_reference + i`.
void correct_gradients(graph::Graph& graph, const GradientCorrection& correction, int32_t first_reference);

/// Scales the gradients as `torch.nn.utils.clip_grad_norm_` does.
void clip_gradients(graph::Graph& graph, double max_norm);

}  // namespace redpoll::compile
