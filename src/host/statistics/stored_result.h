// Reading what a training job needs of a statistics job's result.
#pragma once

#include <optional>

#include "host/job/statistics_columns.h"
#include "host/privacy/accountant.h"
#include "host/statistics/estimates.h"

namespace redpoll {

constexpr size_t kMaxStatisticsBytes = 16 << 20;

struct KnownColumn : MeasuredColumn {
  std::optional<Estimate> mean;  // these two are absent if too few devices had the column
  std::optional<Estimate> deviation;
  std::vector<Estimate> counts;  // of each category
};

struct KnownStatistics {
  std::vector<KnownColumn> columns;
  bool is_of_table = true;
  std::vector<Mechanism> mechanisms;  // none if it had no noise
  bool is_seeded = false;
};

/// The JSON of a result, or of a run's summary or a job's status that holds one.
Result<KnownStatistics> parse_statistics(std::string_view json);

/// Such a file, or a run's folder.
Result<KnownStatistics> load_statistics(const std::string& path);

}  // namespace redpoll
