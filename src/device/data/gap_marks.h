// A statistics job counts missing cells, so its model has them marked and not filled.
#pragma once

#include "engine/model/model.h"

namespace redpoll {

/// The key, in a model's metadata, that only a statistics job's model has.
constexpr const char* kStatisticsKey = "redpoll.statistics";
/// One that it has if its last feature is the label, and has classes.
constexpr const char* kCountsClassesKey = "redpoll.statistics.classes";

inline bool is_for_statistics(const Model* model) {
  return model != nullptr && model->metadata.contains(kStatisticsKey);
}

/// Stands for a missing number or time, and for a missing category in the first of its one-hot values.
constexpr double kGapMark = -0x1p100;
/// No bound of a column is larger in size. So once it is scaled to its bounds, the mark is still below minus
/// this.
constexpr double kLargestBound = 1e15;

}  // namespace redpoll
