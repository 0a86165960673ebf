// The tables of a server's state.
#pragma once

#include <cstdint>
#include <span>

#include "base/result.h"

namespace redpoll {

struct Schema {
  /// The statements that take it from each version to the next, starting with an empty file. A released step
  /// never changes; a change is a new step.
  std::span<const char* const> steps;
  int64_t application_id = 0;
  const char* owner = "";
  const char* remedy = "";  // for a database that is lost or damaged

  /// Whether tables that have had so many steps can be read. With `may_be_empty`, no tables will do too.
  Status check(int64_t version, bool may_be_empty) const;
};

Schema server_schema();

struct Table {
  const char* name;
  const char* key;  // the columns of its primary key, which come first
};

/// All that a server's state is in.
std::span<const Table> server_tables();

}  // namespace redpoll
