// `[privacy]`, `[masking]`, `[compression]` and `[robustness]`, against each other and the rest of a job.
#pragma once

#include "host/job/job.h"

namespace redpoll {

/// Settles their defaults, and refuses what cannot be honoured. Nothing falls back to less than was asked.
Status settle_protection(Job& job);

/// What a real server cannot honour, or needs besides.
Status check_protection_for_serving(const Job& job);

}  // namespace redpoll
