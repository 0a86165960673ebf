// The result of a statistics job on a server.
#pragma once

#include "services/server/core/served_job.h"

namespace redpoll {

/// Null for a job that trains, until the round has closed, if it was left out, and while its version cannot
/// be read.
Tree served_statistics(ServedJob& job);

}  // namespace redpoll
