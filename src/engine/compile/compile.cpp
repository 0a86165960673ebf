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

}  // namespace

Result<Graph> transform(const Graph& graph, const Options& options) {
  return verified_graph_passes(graph, options, false);
}

Result<Plan> compile(const Graph& graph, const Options& options) {
  const Graph transformed = RP_TRY(verified_graph_passes(graph, options, options.optimize));
  Plan plan = emit_instructions(transformed, options);
  if (options.optimize) {
    fuse_epilogues(plan);
    fuse_chains(plan);
    fuse_updates(plan, options);
    fuse_unpools(plan);
    fuse_outputs(plan);
    schedule(plan);
    split_batch(plan, options.threads);
  }
  assign_buffers(plan);
  return plan;
}

}  // namespace redpoll::compile
