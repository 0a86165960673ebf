// Lowering: from a model's programs of ATen operators, with symbolic sizes, to a graph of primitives for
// concrete shapes.
#pragma once

#include <vector>

#include "base/result.h"
#include "engine/graph/graph.h"
#include "engine/model/model.h"

namespace redpoll::lower {

struct Request {
  bool training = true;  // which of the model's programs
  bool with_loss = true;
  /// The shapes of the batch: its data, then its targets. Those left out follow from the others, or else are
  /// as they were at export.
  std::vector<Shape> shapes;
  const Program* loss = nullptr;  // `Model::loss` or one of `other_losses`; null for the first
};

/// The model must have passed `validate`. An error lists every operation that cannot be lowered.
Result<graph::Graph> lower(const Model& model, const Request& request);

}  // namespace redpoll::lower
