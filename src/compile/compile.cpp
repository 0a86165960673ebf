#include "compile/compile.h"

#include <algorithm>

#include "compile/passes.h"
#include "compile/rewrite.h"
#include "compile/stages.h"

namespace redpoll::compile {
namespace {

using graph::Graph;

Graph without_detach(const Graph& graph) {
  return rewrite(graph, [](Graph&, const graph::Node& node, const graph::Values& inputs) {
    return node.as<graph::Detach>() != nullptr ? inputs : graph::Values();
  });
}

Graph run_passes(const Graph& source, const Options& options) {
  Graph graph = simplify(source);
  if (options.optimize) graph = fuse_patterns(graph);
  const auto is_gradient = [](const graph::Outcome& outcome) {
    return outcome.role == graph::Role::kGradient;
  };
  if (options.goal != Goal::kForward &&
      std::none_of(graph.outcomes.begin(), graph.outcomes.end(), is_gradient)) {
    add_gradients(graph);
  }
  if (options.goal == Goal::kStep && options.proximal_mu > 0) {
    add_proximal_term(graph, options.proximal_mu, static_cast<int32_t>(options.layout.size()));
  }
  if (options.goal == Goal::kStep && options.max_gradient_norm > 0)
    clip_gradients(graph, options.max_gradient_norm);
  return prune(simplify(without_detach(graph)));
}

}  // namespace

Result<Graph> transform(const Graph& graph, const Options& options) {
  Graph transformed;
  try {
    transformed = run_passes(graph, options);
  } catch (const graph::Refusal& refusal) {
    return refusal.error;
  }
  RP_TRY(verify(transformed).within("internal error: the compiler made an unsound graph"));
  return transformed;
}

Result<Plan> compile(const Graph& graph, const Options& options) {
  const Graph transformed = RP_TRY(transform(graph, options));
  Plan plan = emit_instructions(transformed, options);
  if (options.optimize) {
    fuse_epilogues(plan);
    fuse_chains(plan);
    if (options.products_may_update) fuse_updates(plan);
    schedule(plan);
  }
  plan_memory(plan);
  return plan;
}

}  // namespace redpoll::compile
