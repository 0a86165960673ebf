// Copying every row of a server's state to another database, which may be of the other kind.
#pragma once

#include "services/sql/database.h"

namespace redpoll {

/// Returns the number of rows. `transaction` is the target's, which must be empty; `target_name` is for the
/// error if it is not. The note that the source was moved is left behind.
Result<int64_t> copy_tables(Database& source, Database& target, const Transaction& transaction,
                            const std::string& target_name);

}  // namespace redpoll
