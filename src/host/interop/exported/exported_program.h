// PyTorch's `ExportedProgram`, as JSON and two sets of tensors, becomes a model.
#pragma once

#include <functional>

#include "base/tree.h"
#include "engine/model/model.h"
#include "host/interop/torch/stored_tensors.h"

namespace redpoll::exported {

struct StoredProgram {
  const Tree* program = nullptr;
  TensorSet weights;
  TensorSet constants;
};

/// Given the node that calls a delegate, the program that the delegate was compiled from.
using OriginalModules = std::function<Result<StoredProgram>(const Tree& call)>;

/// The caller checks the schema's version before, and validates the model after.
Result<Model> to_model(StoredProgram stored, const OriginalModules& original_of = {});

}  // namespace redpoll::exported
