// Fitting a job's rounds to a small fleet.
#pragma once

#include "host/job/job.h"

namespace redpoll {

/// The job as it would have been read if `federation.concurrency` had this default. Every default that
/// follows from the size of a round is settled again. The given keys and `[simulation]` stay as they are.
Result<Job> with_default_concurrency(Job job, int64_t concurrency);

}  // namespace redpoll
