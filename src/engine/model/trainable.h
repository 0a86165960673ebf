// Choosing which parameters train.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/result.h"
#include "engine/model/model.h"

namespace redpoll {

/// In `pattern`, `*` stands for any text, dots included, `?` for one character, and `[a-c]` or `[!a-c]` for
/// one of a set.
bool matches_pattern(std::string_view pattern, std::string_view name);

/// Trains the parameters whose name or alias matches a pattern, and freezes the rest. Every pattern must
/// match one. On an error the model is unchanged.
Status set_trainable(Model& model, std::span<const std::string> patterns);

}  // namespace redpoll
