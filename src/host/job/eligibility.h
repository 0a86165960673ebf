// Which devices may take part, by what they say of themselves. `[devices.require]` has a rule for each key of
// the info: a value, a comparison such as ">= 2.1", several of those joined by commas, or a list of
// alternatives.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/tree.h"

namespace redpoll {

/// An error continues a sentence that starts with the key.
Status check_requirements(const Tree& requirements);

/// What the device lacks, such as "app_version must be \">= 2.1\"", if anything. A null tree asks nothing.
std::optional<std::string> unmet_requirement(const Tree& requirements,
                                             const std::map<std::string, std::string>& info);

}  // namespace redpoll
