// `redpoll convert` between files that hold weights alone.
#pragma once

#include <optional>

#include "cli/models/convert.h"

namespace redpoll {

bool holds_weights_alone(const std::string& out);

/// Nothing is done unless both files are such.
Result<std::optional<Report>> convert_weights(const ConvertOptions& options);

}  // namespace redpoll
