// The order of the passes. `run_graph_passes` turns the forward graph into the graph of a whole step, and
// `compile` turns that into a plan.
#include "engine/compile/compile.h"

#include <algorithm>

#include "engine/compile/graph_passes/rewrite.h"
#include "engine/compile/passes.h"

namespace redpoll::compile {
namespace {

using graph::Graph;

// Detach only stops gradients, so after autodiff it is the identity.
Graph without_detach(Graph graph) {
  if (std::ranges::none_of(graph.nodes(), [](const graph::Node& node) { return node.is<graph::Detach>(); }))
    return graph;
  return rewrite(graph, [](Graph&, const graph::Node& node, const graph::Values& inputs) {
    return node.is<graph::Detach>() ? inputs : graph::Values();
  });
}

Graph run_graph_passes(const Graph& source, const Options& options, bool for_our_kernels) {
  Graph graph = simplify(source);
  if (for_our_kernels) graph = fuse_formulas(graph);
  if (options.optimize) graph = fuse_patterns(graph);
  if (for_our_kernels && options.goal != Goal::kForward) graph = fuse_output_layers(graph);
  graph = read_frozen_weights(graph);
  // A stock ExecuTorch training program brings its own backward graph.
  const bool has_gradients =
      std::ranges::count(graph.outcomes, graph::Role::kGradient, &graph::Outcome::role) > 0;
  if (options.goal != Goal::kForward && !has_gradients) add_gradients(graph);
  if (options.goal == Goal::kStep && options.correction)
    correct_gradients(graph, options.correction, static_cast<int32_t>(options.layout.size()));
  if (options.goal == Goal::kStep && options.max_gradient_norm > 0)
    clip_gradients(graph, options.max_gradient_norm);
  graph = simplify(without_detach(std::move(graph)));
  if (!for_our_kernels || options.goal == Goal::kForward) return prune(graph);
  graph = fuse_gradient_formulas(graph);
  graph = prune(stack_sums(graph));
  return recompute(graph);
}

Result<Graph> verified_graph_passes(const Graph& graph, const Options& options, bool for_our_kernels) {
  Graph transformed;
  try {
    transformed = run_graph_passes(graph, options, for_our_kernels);
  } catch (const graph::Refusal& refusal) {
    return refusal.error;
  }
  RP_TRY(verify(transformed).within("internal error: the compiler made an unsound graph"));
  return transformed;
}

void finish_fusing(Plan& plan, const Options& options, bool fuses_updates) {
  if (fuses_updates) fuse_updates(plan, options);
  fuse_unpools(plan);
  fuse_outputs(plan);
  schedule(plan);
}

// Tries ever stronger means, each with as little recomputation as it needs. The first keeps every bit of the
// results. Micro-batches add the gradients in another order, and narrow activations round them. No pieces run
// in parallel, since each would need its own memory.
Plan within_budget(const Plan& fused, const Options& options) {
  constexpr int64_t kMaxForcedPieces = 64;
  Plan best = fused;
  finish_fusing(best, options, /*fuses_updates=*/true);
  split_batch(best, 1);
  if (plan_bytes(best) <= options.budget) return best;
  best = checkpoint(std::move(best), options.budget);

  // An update that is fused with its gradient would need the whole batch.
  Plan whole = fused;
  finish_fusing(whole, options, /*fuses_updates=*/false);
  for (int64_t pieces = 2; pieces <= kMaxForcedPieces && plan_bytes(best) > options.budget; pieces *= 2) {
    Plan split = whole;
    if (!force_split_batch(split, pieces)) break;
    if (record_bytes(split) > plan_bytes(best)) break;
    if (plan_bytes(split) > options.budget) split = checkpoint(std::move(split), options.budget);
    if (plan_bytes(split) < plan_bytes(best)) best = std::move(split);
  }
  if (plan_bytes(best) <= options.budget) return best;
  Plan narrowed = best;
  narrow_saved(narrowed);
  return plan_bytes(narrowed) < plan_bytes(best) ? narrowed : best;
}

}  // namespace

Result<Graph> transform(const Graph& graph, const Options& options) {
  return verified_graph_passes(graph, options, false);
}

Result<Plan> compile(const Graph& graph, const Options& options) {
  Plan plan = emit_instructions(RP_TRY(verified_graph_passes(graph, options, options.optimize)), options);
  if (options.optimize) {
    fuse_epilogues(plan);
    fuse_chains(plan);
    if (options.budget > 0) {
      plan = within_budget(plan, options);
    } else {
      finish_fusing(plan, options, /*fuses_updates=*/true);
      split_batch(plan, options.threads);
    }
  }
  assign_buffers(plan);
  return plan;
}

int64_t record_bytes(const Plan& plan) {
  constexpr int64_t kInstructionBytes = 1700;  // measured on 64-bit Linux
  return std::ssize(plan.steps) * kInstructionBytes;
}

int64_t plan_bytes(Plan& plan) { return assign_step_buffers(plan) + record_bytes(plan); }

}  // namespace redpoll::compile
