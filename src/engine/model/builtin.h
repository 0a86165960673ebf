// Small well-known networks that need no export.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "engine/model/model.h"

namespace redpoll {

/// `name` is without the "builtin:" prefix. The loss is cross-entropy, and the weights depend on `seed`
/// alone.
Result<Model> builtin_model(std::string_view name, uint64_t seed);

std::vector<std::string> builtin_names();

}  // namespace redpoll
