// The tables of a server's state.
#pragma once

#include "services/sql/database.h"

namespace redpoll {

Schema server_schema();

struct Table {
  const char* name;
  const char* key;  // the columns of its primary key, which come first
};

/// All that a server's state is in.
std::span<const Table> server_tables();

}  // namespace redpoll
