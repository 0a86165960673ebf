// A job as an operator sees it. Times are in milliseconds since 1970.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "services/server/core/jobs.h"

namespace redpoll::admin {

/// What a list of jobs has for each. Its keys are those of a simulation's summary.json where both have them.
Tree::Table summary_of(ServedJob& job, const Jobs& jobs, Time now);
/// The summary, with the funnel and all else but the model's hash.
Tree::Table status_of(ServedJob& job, const Jobs& jobs, Time now);
Tree versions_of(ServedJob& job);
Tree::Table view_of(const RoundRecord& round);

struct Diagnosis {
  std::string reason;  // for programs; docs/serve.md lists them
  std::string sentence;
};

/// Why a job is not advancing, and what would help.
Diagnosis diagnose(ServedJob& job, const Jobs& jobs, Time now);

/// The median of the last few rounds, so that a pause or a restart does not count.
std::optional<Duration> typical_round(ServedJob& job);
/// The platform and the app's version.
std::pair<std::string, std::string> split_cohort(const std::string& cohort);

}  // namespace redpoll::admin
