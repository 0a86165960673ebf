// The result of a statistics job, as docs/statistics.md describes its JSON.
#pragma once

#include "host/privacy/plan.h"

namespace redpoll {

constexpr int64_t kStatisticsFormat = 1;

/// The result's file in a run folder.
constexpr const char* kStatisticsFile = "statistics.json";

/// From the model after the job's round, which summed the updates of so many devices.
Result<Tree> statistics_result(const Job& job, const Model& model, const std::optional<PrivacyPlan>& plan,
                               int64_t devices);

}  // namespace redpoll
