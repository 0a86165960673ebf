// Joining a program's own job to the server that runs inside it.
#pragma once

#include "services/server/core/lanes.h"
#include "services/server/own_job.h"

namespace redpoll {

/// For a job that is stored by now: gives it its strategy and metrics, which no other job gets. The observer
/// watches for its end, on whichever lane it is.
Result<JobLoop::Observer> adopt_own_job(const Lanes& lanes, const OwnJob& own);

}  // namespace redpoll
