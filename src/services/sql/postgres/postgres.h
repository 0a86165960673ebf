// PostgreSQL as a shared `Database`. Its write lock is an advisory lock, held to the end of a transaction.
#pragma once

#include "services/sql/database.h"
#include "services/sql/postgres/address.h"

namespace redpoll::postgres {

/// Refuses a newer schema. When its connection is lost, a later transaction makes
/// another.
Result<std::unique_ptr<Database>> open(const Address& address, const Schema& schema,
                                       Access access = Access::kServe);

}  // namespace redpoll::postgres
