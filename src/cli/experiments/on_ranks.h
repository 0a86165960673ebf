// Runs a command on each of the processes that an MPI launcher has started, or on this one alone.
#pragma once

#include "cli/arguments.h"
#include "host/simulator/ranks/ranks.h"

namespace redpoll {

/// Only the first rank reports. The others end quietly even after a failure, or the launcher might kill the
/// first before it has told of it.
inline Result<Report> on_ranks(const std::function<Result<Report>(Ranks&)>& command) {
  Ranks ranks = RP_TRY(Ranks::join());
  Result<Report> report = command(ranks);
  const std::optional<Error> failure = report.ok() ? report->failure : report.error();
  const Status agreed = ranks.agree(failure ? Status(*failure) : Status());
  if (!ranks.is_first()) return Report{.is_silent = true};
  if (!failure && !agreed.ok()) report->failure = agreed.error();
  return report;
}

}  // namespace redpoll
