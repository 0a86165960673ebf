// The tables of a server's state.
#pragma once

#include "services/sql/database.h"

namespace redpoll {

Schema server_schema();

struct Table {
  const char* name;
  const char* key;  // the columns of its primary key, which come first
};

/// Every table but those of bases, parts and jobs apart, for work on all of a state or all of a job. Each has
/// the job's key as `job`.
std::span<const Table> server_tables();

}  // namespace redpoll
