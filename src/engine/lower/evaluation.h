// Deriving a model's evaluation program. A .pt2, an EXIR archive or a training .pte holds only one mode of a
// module.
#pragma once

#include "base/result.h"
#include "engine/model/model.h"

namespace redpoll::lower {

/// Gives the model an evaluation program if it needs one: `program` with its dropout off, normalising by
/// running statistics and changing no state. `program` is the training program, perhaps with noise taken out
/// by the caller, and its values must be defined before use.
///
/// If a result is still random then, what the module does in evaluation mode cannot be known. The model is
/// marked, in its metadata, as one that only trains.
void derive_evaluation(Model& model, Program program);

/// Refuses a model that only trains, with the cause.
Status check_can_evaluate(const Model& model);

}  // namespace redpoll::lower
