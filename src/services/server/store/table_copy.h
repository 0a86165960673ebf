// Copying rows of a server's state to another database, which may be of the other kind.
#pragma once

#include "services/sql/database.h"

namespace redpoll {

/// From the first to the last. The server's own rows have the key 0.
struct JobKeys {
  int64_t first = 0;
  int64_t last = 0;
};

bool has_any_row(Database& database);

/// Returns the number of rows. `transaction` is the target's. Either database may be left failed.
int64_t copy_rows(Database& source, Database& target, const Transaction& transaction, JobKeys keys);

}  // namespace redpoll
