// PyTorch's `ExportedProgram`, as JSON and two sets of tensors, becomes a model.
#pragma once

#include "archives/json.h"
#include "archives/stored_tensors.h"
#include "program/model.h"

namespace redpoll::exported {

/// The caller checks the schema's version before, and validates the model after.
Result<Model> to_model(const Json& program, TensorSet weights, TensorSet constants);

}  // namespace redpoll::exported
