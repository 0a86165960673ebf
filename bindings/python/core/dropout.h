// Switching dropout off, so that training can be compared with another engine's.
#pragma once

#include "base/result.h"
#include "engine/model/model.h"

namespace redpoll::python {

/// Sets every dropout probability in the model's programs to zero, in attention and recurrent layers too.
/// Refuses a program that holds its own backward graph, where the scale has become a plain constant.
Result<Model> without_dropout(Model model);

}  // namespace redpoll::python
