// What a job's algorithm and strategy cannot go with.
#pragma once

#include "host/job/job.h"

namespace redpoll {

/// Fills in the settings that follow from `federation.algorithm` and `[strategy]`.
void settle_algorithm(Job& job);

/// Refuses a combination that cannot work, with the reason.
Status check_algorithm(const Job& job);

/// Whether the job's components train in place of `[local]`.
bool has_own_trainer(const Job& job);

}  // namespace redpoll
