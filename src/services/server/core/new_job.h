// The checks of a new job that its package alone cannot settle.
#pragma once

#include "services/server/core/jobs.h"

namespace redpoll {

/// Refuses a masked job that its unmasker will not accept. An unmasker that is only unreachable is waited
/// for. It uses the network.
Status check_with_unmasker(unmasker::Link& link, const JobPackage& package);

/// Gives a private job another model, whose stamp also holds what jobs of its name or definition have spent,
/// and plans it again. Refuses it if that leaves no budget. `transaction` is the one that will add the job.
Status count_earlier_jobs(const Transaction& transaction, JobPackage& package, const Jobs& jobs);

}  // namespace redpoll
