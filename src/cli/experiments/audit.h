// What `redpoll audit` says of an audit.
#pragma once

#include "cli/arguments.h"
#include "host/simulator/audit/audit.h"

namespace redpoll {

/// It has a failure if a lower bound exceeds the claim.
Report report_of_audit(const Audit& audit);

}  // namespace redpoll
