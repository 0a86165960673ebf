// What the ranks of a run settle before its first round.
#pragma once

#include "host/simulator/output/checkpoint.h"
#include "host/simulator/ranks/ranks.h"

namespace redpoll {

/// The processors that this rank may use, less the shares of other ranks that may use the same.
Result<int> threads_for_rank(Ranks& ranks);

/// Refuses a rank that has read another job, model or data than the first, or would round differently.
Status check_same_run(Ranks& ranks, const RunIdentity& identity);

/// The first rank's, on every rank.
Result<Bytes> from_first_rank(Ranks& ranks, ByteView bytes);

}  // namespace redpoll
