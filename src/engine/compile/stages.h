// The stages from a graph to a finished plan, in the order in which they run.
#pragma once

#include "engine/compile/compile.h"
#include "engine/compile/plan.h"

namespace redpoll::compile {

/// Gives each value a buffer and strides, and each node that computes an instruction. Whatever depends on
/// constants alone goes to `Plan::setup`. Writes to state come last.
Plan emit_instructions(const graph::Graph& graph, const Options& options);

/// Moves bias, residual, ReLU and its gradient into the kernel that makes their operand.
void fuse_epilogues(Plan& plan);

/// Joins elementwise instructions that feed one another.
void fuse_chains(Plan& plan);

/// Lets a shallow product, or a sum of a few rows, step its parameter instead of storing the gradient.
void fuse_updates(Plan& plan, const Options& options);

/// Lets the gradients of a convolution that a max pool follows work on the pool's winners alone.
void fuse_unpools(Plan& plan);

/// Lets kernels write their results straight into a concatenation, and chains sum theirs. A buffer may then
/// be read before it is whole, so no other fusion can follow.
void fuse_outputs(Plan& plan);

/// Moves each write to state up as far as is safe, so that gradients are used while in cache and die early.
void schedule(Plan& plan);

/// Runs a few examples at a time through instructions that treat each by itself, if that saves memory.
void divide_batch(Plan& plan, int threads);

/// Gives the arena's buffers their offsets for the steps as they stand, and returns the bytes that they need.
int64_t place_steps(Plan& plan);

/// Gives each buffer its offset; buffers whose lives do not overlap share the arena's bytes.
void plan_memory(Plan& plan);

}  // namespace redpoll::compile
