#pragma once

#include "base/result.h"
#include "engine/model/model.h"

namespace redpoll {

/// Checks a model's structure, so that later layers may index by what it says: values defined once and before
/// use, symbols and sizes in range, state names unique and matching the programs, one loss at most. Whether
/// the operators exist and fit their arguments is for lowering to say.
Status validate(const Model& model);

}  // namespace redpoll
