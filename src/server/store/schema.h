// The tables of a server's state.
#pragma once

#include <span>

namespace redpoll {

/// The statements that take the schema from each version to the next, starting with an empty file. A released
/// step never changes; a change is a new step.
std::span<const char* const> schema_steps();

}  // namespace redpoll
