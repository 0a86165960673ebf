#pragma once

#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/result.h"

namespace redpoll::pte {

/// A line for each method and each of its instructions, as they are stored. It is the graph of a program that
/// we cannot read as a model.
Result<std::vector<std::string>> list_instructions(ByteView bytes);

}  // namespace redpoll::pte
