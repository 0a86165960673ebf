// The job that a program serves when it runs the server inside itself, as `redpoll.serve` does.
#pragma once

#include <functional>
#include <optional>

#include "host/coordinator/strategy.h"
#include "host/setup/custom_scoring.h"

namespace redpoll {

/// Where the job stood when the server was done with it.
struct JobEnding {
  std::string status;   // "finished", "cancelled" or "gave_up"
  Result<Model> model;  // the last version, as a download gives it
  Tree statistics;      // the result of a statistics job; else null
};

struct OwnJob {
  Job job;
  std::optional<Model> model;          // in place of the job's
  const Strategy* strategy = nullptr;  // must outlive the server
  CustomMetrics metrics;
  /// Called once on the server's thread, when the job has ended, its versions are scored and the devices that
  /// were waiting have had time to hear of it. It may be empty, and must not block.
  std::function<void(JobEnding)> on_end;
};

}  // namespace redpoll
