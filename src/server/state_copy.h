// Backing a server's state up, and moving it between SQLite and PostgreSQL.
#pragma once

#include <cstdint>
#include <string>

#include "base/result.h"

namespace redpoll {

struct StateCopy {
  std::string from;  // these two: without any password
  std::string to;
  int64_t jobs = 0;
  int64_t rows = 0;
};

/// Each place is a folder or a PostgreSQL URL. The source may be in use, and is copied as it was at one
/// moment. The target must be empty, and gets all of it or nothing.
Result<StateCopy> copy_state(const std::string& from, const std::string& to);

}  // namespace redpoll
