// Joining a program's own job to the server that runs inside it.
#pragma once

#include "services/server/core/job_loop.h"
#include "services/server/own_job.h"

namespace redpoll {

/// For a job that is stored by now: gives it its strategy and metrics, which no other job gets, and watches
/// for its end.
void adopt_own_job(Jobs& jobs, const OwnJob& own, std::vector<JobLoop::Observer>& observers);

}  // namespace redpoll
