// An archive's module call graph: the tree of the forward pass's arguments and results, and the submodules.
#pragma once

#include "base/tree.h"
#include "engine/model/model.h"

namespace redpoll::exir {

/// The inputs are passed by position. The outputs keep the structure of the model's, if that is made of
/// tuples, lists and dicts and has as many tensors; otherwise several make a tuple.
Tree call_graph_of(const Model& model, size_t inputs, size_t outputs);

}  // namespace redpoll::exir
