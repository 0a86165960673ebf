// A job whose rounds are closed by the `aggregate` of a user's strategy, which may be slow, fail or be cut
// off.
//
// So a round that is due is first sealed: it takes no more updates, and that is stored with the seed of its
// noise. The hook then runs off the job loop on a copy of the round, and its result is stored with the next
// version in one transaction. However often the hook is called for a round, it sees the same numbers, and
// one result is kept.
#pragma once

#include <optional>
#include <vector>

#include "host/coordinator/strategy.h"

namespace redpoll {

/// What one server holds in memory for such a job.
struct StrategyStep {
  ServerHook hook;  // empty on a server that was not given the job's strategy
  /// The unmasker's answer for the sealed round after this version.
  std::optional<int64_t> unmasked_version;
  std::vector<int64_t> masks;
};

/// All of a `ServerRound` that a strategy reads or changes.
struct RoundCopy {
  UpdateTotals totals;
  RoundCounts counts;
  double scale = 1;
  NamedTensors weights;
  NamedTensors kept;
};

}  // namespace redpoll
