// The stages from a differentiated graph to a .pte file, in order. Each may throw graph::Refusal.
#pragma once

#include "engine/graph/graph.h"
#include "host/interop/pte_writer/method.h"
#include "host/interop/pte_writer/write_pte.h"

namespace redpoll::pte_writer {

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
