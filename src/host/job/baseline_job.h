// Which keys of a job its baselines use. docs/experiments.md defines them.
#pragma once

#include "host/job/job.h"

namespace redpoll {

/// The most devices that train alone. They do not affect each other, so more would only sharpen their mean.
constexpr int64_t kMaxAlone = 100;

/// The job without all that is about federating: the algorithm, the strategy, the server's step, the devices'
/// speeds and faults, and every protection. Refuses one whose devices have a trainer of their own.
Result<Job> unfederated(const Job& job);

/// What a run uses: that for a baseline, and any other job as it is.
Result<Job> as_simulated(const Job& job);

/// How many tasks a round of this baseline has.
int64_t baseline_tasks(const Job& job);

}  // namespace redpoll
