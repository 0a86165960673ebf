#include "engine/compile/compile.h"

#include <algorithm>

#include "engine/compile/graph_passes/rewrite.h"
#include "engine/compile/passes.h"
#include "engine/compile/stages.h"

namespace redpoll::compile {
namespace {

using graph::Graph;

Graph without_detach(Graph graph) {
  if (std::ranges::none_of(graph.nodes(), [](const auto& node) { return node.template as<graph::Detach>(); }))
    return graph;
  return rewrite(graph, [](Graph&, const graph::Node& node, const graph::Values& inputs) {
    return node.as<graph::Detach>() != nullptr ? inputs : graph::Values();
  });
}

Graph run_passes(const Graph& source, const Options& options, bool for_our_kernels) {
  Graph graph = simplify(source);
  if (for_our_kernels) graph = fuse_formulas(graph);
  if (options.optimize) graph = fuse_patterns(graph);
  const auto is_gradient = [](const graph::Outcome& outcome) {
    return outcome.role == graph::Role::kGradient;
  };
  if (options.goal != Goal::kForward &&
      std::none_of(graph.outcomes.begin(), graph.outcomes.end(), is_gradient)) {
    add_gradients(graph);
  }
  if (options.goal == Goal::kStep && options.correction)
    correct_gradients(graph, options.correction, static_cast<int32_t>(options.layout.size()));
  if (options.goal == Goal::kStep && options.max_gradient_norm > 0)
    clip_gradients(graph, options.max_gradient_norm);
  graph = simplify(without_detach(std::move(graph)));
  if (!for_our_kernels || options.goal == Goal::kForward) return prune(graph);
  return recompute(prune(batch_sums(fuse_gradient_formulas(graph))));
}

Result<Graph> checked_passes(const Graph& graph, const Options& options, bool for_our_kernels) {
  Graph transformed;
  try {
    transformed = run_passes(graph, options, for_our_kernels);
  } catch (const graph::Refusal& refusal) {
    return refusal.error;
  }
  RP_TRY(verify(transformed).within("internal error: the compiler made an unsound graph"));
  return transformed;
}

}  // namespace

Result<Graph> transform(const Graph& graph, const Options& options) {
  return checked_passes(graph, options, false);
}

Result<Plan> compile(const Graph& graph, const Options& options) {
  const Graph transformed = RP_TRY(checked_passes(graph, options, options.optimize));
  Plan plan = emit_instructions(transformed, options);
  if (options.optimize) {
    fuse_epilogues(plan);
    fuse_chains(plan);
    fuse_updates(plan, options);
    fuse_unpools(plan);
    fuse_outputs(plan);
    schedule(plan);
    divide_batch(plan, options.threads);
  }
  plan_memory(plan);
  return plan;
}

}  // namespace redpoll::compile
