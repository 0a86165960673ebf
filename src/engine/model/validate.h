// Checks of a model's structure, made once when it is loaded.
#pragma once

#include "base/result.h"
#include "engine/model/model.h"

namespace redpoll {

/// How deeply lists may nest in an argument. ATen's own go two deep.
constexpr int kMaxListDepth = 8;

/// Checks a model's structure, so that later layers may index by what it says: values defined once and before
/// use, symbols and sizes in range, all text UTF-8, state names unique and matching the programs, one loss at
/// most. Whether the operators exist and fit their arguments is for lowering to say.
Status validate(const Model& model);

}  // namespace redpoll
