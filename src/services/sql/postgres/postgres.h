// PostgreSQL as a shared `Database`. Its write locks are advisory locks, held to the end of a transaction.
#pragma once

#include "services/sql/database.h"

namespace redpoll::postgres {

/// Whether the location of a database is meant as a URL, and not as a folder.
bool is_url(std::string_view location);

/// Its URL may hold a password, which no message may show.
struct Address {
  std::string url;
  std::string name;  // for messages: "postgresql://HOST:PORT/DATABASE"
};

Result<Address> address_of(const std::string& url);

/// Its lock keeps every other writer out. It refuses a newer schema. When its connection is lost, a later
/// transaction makes another.
Result<std::unique_ptr<Database>> open(const Address& address, const Schema& schema,
                                       Access access = Access::kServe);

/// Makes handles on one database, which share a few connections. A handle's lock is that of its `number`
/// alone, so handles of different numbers write at the same time, and must keep to different rows.
using Handles = std::function<std::unique_ptr<Database>(int64_t number)>;
Result<Handles> open_handles(const Address& address, const Schema& schema);

}  // namespace redpoll::postgres
