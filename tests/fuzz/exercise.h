#pragma once

#include "base/result.h"
#include "engine/model/model.h"

namespace redpoll::fuzz {

/// Whether running the model is quick. An error if it cannot be lowered.
Result<bool> is_small(const Model& model);

/// Does with a loaded model what its user would: prints it, saves it and lowers it. A small one also
/// predicts, takes a step, and is written as a .pte.
Status exercise(Model model);

}  // namespace redpoll::fuzz
