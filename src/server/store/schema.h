// The tables of a server's state.
#pragma once

#include <cstdint>
#include <span>

namespace redpoll {

struct Schema {
  /// The statements that take it from each version to the next, starting with an empty file. A released step
  /// never changes; a change is a new step.
  std::span<const char* const> steps;
  int64_t application_id = 0;
  const char* owner = "";
};

Schema server_schema();

}  // namespace redpoll
