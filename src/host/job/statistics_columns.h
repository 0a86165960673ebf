// The columns that a statistics job measures, as its `[data]` and `[statistics]` give them.
#pragma once

#include "host/job/job.h"

namespace redpoll {

constexpr size_t kMaxStatisticsSums = 20'000;

struct MeasuredColumn {
  std::string name;
  FeatureKind kind = FeatureKind::kNumber;
  bool is_label = false;
  double low = 0;  // these two are the bounds of a number, or of a time in seconds
  double high = 0;
  std::vector<std::string> categories;

  double middle() const { return (low + high) / 2; }
  double reach() const { return (high - low) / 2; }
};

/// In the order of their sums. Refuses a column that has neither bounds nor categories, and bounds of no
/// column.
Result<std::vector<MeasuredColumn>> measured_columns(const Job& job);

/// How the job's model reads the data: each number is scaled so that its bounds are -1 and 1. The label of a
/// table is one more feature.
DataDescription description_to_measure(const Job& job, const std::vector<MeasuredColumn>& columns);

/// Of one example of arrays or images; empty for a table.
Shape measured_shape(const Job& job);

/// Those of `[statistics]`.
OptionList options_of(StatisticsSettings& statistics);

}  // namespace redpoll
