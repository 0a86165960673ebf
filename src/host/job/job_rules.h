// The rules among a job's keys. Each key's own type and range are in job_keys.cpp.
#pragma once

#include "host/job/job.h"

namespace redpoll {

/// Sets the defaults that follow from other keys, and refuses what cannot be honoured.
Status settle(Job& job);
/// Refuses keys that contradict each other, in a job that is settled.
Status check_together(const Job& job);

/// The job as it would have been read if `federation.concurrency` had this default, to fit a small fleet.
/// Every default that follows from the size of a round is settled again. The given keys and `[simulation]`
/// stay.
Result<Job> with_default_concurrency(const Job& job, int64_t concurrency);

/// The same keys with the defaults of another format, such as that of a stored job which this one goes on
/// with.
Result<Job> in_format(const Job& job, int64_t format);

/// Refuses what a real server cannot honour, and asks for what it needs besides.
Status check_protection_for_serving(const Job& job);

}  // namespace redpoll
