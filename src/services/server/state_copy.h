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

struct StateCopyOptions {
  std::string from;
  std::string to;
  bool moves = false;          // the source is retired, so that no server starts on it again
  bool allows_damage = false;  // damaged jobs are copied as they are
};

/// Each of `from` and `to` is a folder or a PostgreSQL URL. The source may be in use, and is copied as it was
/// at one moment. The target must be empty, and gets all of it, with its checksums verified, or nothing.
Result<StateCopy> copy_state(const StateCopyOptions& options);

}  // namespace redpoll
