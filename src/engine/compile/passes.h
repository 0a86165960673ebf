// The compiler's passes, in the order in which compile.cpp runs them. Each one's file has an example.
#pragma once

#include "engine/compile/compile.h"

namespace redpoll::compile {

// From graph to graph, in graph_passes/. Each may throw graph::Refusal.

/// Algebraic simplification and constant folding. It runs again after autodiff.
graph::Graph simplify(const graph::Graph& graph);
/// Replaces the formulas of GELU, SiLU and ReLU6, and those of transformer_formulas.h, by primitives that
/// only our own kernels have.
graph::Graph fuse_formulas(const graph::Graph& graph);
/// Replaces patterns by forms that have a cheaper gradient.
graph::Graph fuse_patterns(const graph::Graph& graph);
/// Joins a large frozen output layer with its cross-entropy, so that the scores never exist whole.
graph::Graph fuse_output_layers(const graph::Graph& graph);
/// Replaces each use of a reduced weight by a primitive that reads it as it is stored.
graph::Graph read_frozen_weights(const graph::Graph& graph);
/// Reverse-mode autodiff: adds an outcome for each trainable state that the loss depends on.
void add_gradients(graph::Graph& graph);
/// Applies the formula to each gradient. The reference of state `i` is state `first_reference + i`.
void correct_gradients(graph::Graph& graph, const GradientCorrection& correction, int32_t first_reference);
/// Scales the gradients as `torch.nn.utils.clip_grad_norm_` does.
void clip_gradients(graph::Graph& graph, double max_norm);
/// As `fuse_formulas`, for the gradients of sigmoid and tanh.
graph::Graph fuse_gradient_formulas(const graph::Graph& graph);
/// Turns a long sum of small matrix products into one product of stacked operands.
graph::Graph stack_sums(const graph::Graph& graph);
/// Rematerialisation: the backward pass recomputes cheap values instead of keeping them. It goes last, since
/// any rewrite would merge the duplicates again.
graph::Graph recompute(const graph::Graph& graph);

// From graph to plan, and then on the plan, in plan_passes/. Fusion is done here and not on the graph,
// because once views are strides it sees through any reshape or permutation.

/// Gives each value a buffer and strides, and each node that computes an instruction.
Plan emit_instructions(const graph::Graph& graph, const Options& options);
/// Moves bias, residual, ReLU and its gradient into the kernel that produces their operand.
void fuse_epilogues(Plan& plan);
/// Joins elementwise instructions that feed one another.
void fuse_chains(Plan& plan);
/// Lets the kernel that computes a gradient apply the optimiser's update, instead of storing the gradient.
void fuse_updates(Plan& plan, const Options& options);
/// Lets the gradients of a convolution that a max pool follows skip what the pool discarded.
void fuse_unpools(Plan& plan);
/// Lets kernels write straight into a concatenation, and chains sum their results. A buffer may then be read
/// before all of it is written, so no other fusion can follow.
void fuse_outputs(Plan& plan);
/// Moves each write to state as early as is safe.
void schedule(Plan& plan);
/// Runs micro-batches through instructions that treat each example by itself, if that saves memory.
void split_batch(Plan& plan, int threads);

// These three meet a memory budget.

/// Recomputes as little as brings `plan_bytes` within the budget, or else as much as helps.
Plan checkpoint(Plan plan, int64_t budget);
/// As `split_batch`, whatever it costs in time. False if the batch has fewer examples.
bool force_split_batch(Plan& plan, int64_t pieces);
/// Keeps what is saved for the backward pass in bfloat16.
void narrow_saved(Plan& plan);

/// Gives each buffer its offset. Buffers that are never live together share the arena's bytes.
void assign_buffers(Plan& plan);
/// The part of that for `Plan::steps` as they stand. Returns the arena's size, which `split_batch` compares.
int64_t assign_step_buffers(Plan& plan);

}  // namespace redpoll::compile
