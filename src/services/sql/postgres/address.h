// Where a PostgreSQL database is. Its URL may hold a password, which no message may show.
#pragma once

#include <string>
#include <string_view>

#include "base/result.h"

namespace redpoll::postgres {

/// Whether the location of a database is meant as a URL, and not as a folder.
bool is_url(std::string_view location);

struct Address {
  std::string url;
  std::string name;  // for messages: "postgresql://HOST:PORT/DATABASE"
};

Result<Address> address_of(const std::string& url);

}  // namespace redpoll::postgres
