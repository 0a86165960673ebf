// The stages from a model to a .pte file, in order; the graph is differentiated after the first. The later
// ones may throw graph::Refusal.
#pragma once

#include "engine/graph/graph.h"
#include "engine/lower/lower.h"
#include "host/interop/pte_writer/method.h"
#include "host/interop/pte_writer/write_pte.h"

namespace redpoll::pte_writer {

/// As `lower::lower`, but the graph fills gaps, scales its inputs and targets, and gives its first output in
/// the target's own units. For inference it also runs the transforms, so its first input may be a larger
/// image.
Result<graph::Graph> lower_with_preprocessing(const Model& model, lower::Request request);

/// Rewrites each primitive that has no portable kernel as simpler ones.
graph::Graph decompose(const graph::Graph& graph);

/// Calls of portable kernels. The method refers to the tensors of `model`.
Method translate(const graph::Graph& graph, const Model& model, const std::vector<graph::Input>& inputs);

/// Gives the buffers their offsets in one arena; those whose lifetimes do not overlap share a range.
void plan_memory(Method& method);

struct NamedMethod {
  std::string name;
  Method method;
  const Model* model = nullptr;
};

/// The file's `weights` mean something only if there is one method.
PteFile serialize(const std::vector<NamedMethod>& methods);

}  // namespace redpoll::pte_writer
