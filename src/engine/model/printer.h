// Programs as text, for people.
#pragma once

#include <string>

#include "engine/model/program.h"

namespace redpoll {

/// A line for each symbol, input, operation and output of a valid program.
std::string to_text(const Program& program);

}  // namespace redpoll
