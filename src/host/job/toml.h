#pragma once

#include <string_view>

#include "base/tree.h"

namespace redpoll {

/// Errors start with the line.
Result<Tree> parse_toml(std::string_view source);

}  // namespace redpoll
