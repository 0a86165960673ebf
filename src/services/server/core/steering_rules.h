// Which changes and rollbacks a served job takes. Each refusal says what to do instead.
#pragma once

#include "services/server/core/served_job.h"

namespace redpoll {

/// Checks `wanted`, the job's latest keys with an order's changes, against where the job stands. Returns
/// whether it reopens a finished job.
Result<bool> check_change(ServedJob& job, const Job& wanted);

Status check_rollback(const ServedJob& job);

}  // namespace redpoll
