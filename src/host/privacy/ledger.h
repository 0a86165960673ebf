// The privacy ledger: small files that record what this user's private jobs have released. It is kept apart
// from any state or run folder, so that it does not go back in time with a backup of one. It holds no secret.
#pragma once

#include <optional>
#include <string>

#include "base/result.h"

namespace redpoll {

/// Nothing if there is no such entry, or it cannot be read. `name` must be fit for a file.
std::optional<std::string> read_ledger(const std::string& name);

/// The entry is on the disk when this returns.
Status write_ledger(const std::string& name, const std::string& content);

}  // namespace redpoll
