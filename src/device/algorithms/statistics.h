// A statistics job's update: sums over a device's examples, whose norm is bounded whatever those hold.
// docs/statistics.md derives it.
//
// The model's description scales each number so that its bounds are -1 and 1. One example adds
//   1 to the count;
//   for a number x, clamped: x, 2x^2 - 1, and 1 in its bin or among those below or above; or else 1 as
//   missing; for a category: 1 in its own sum, or as another one, or as missing.
#pragma once

#include "device/algorithms/algorithm.h"

namespace redpoll {

/// The model's one parameter, whose first sum is the count.
constexpr const char* kStatisticsSums = "sums";

constexpr int64_t kMaxBins = 1000;

// A column's sums, from its first.
constexpr size_t kMissingSum = 0;
constexpr size_t kValueSum = 1;
constexpr size_t kSquareSum = 2;
constexpr size_t kBelowSum = 3;  // then come the bins, and then what is above the bounds
constexpr size_t kOtherSum = 1;  // then come the categories

struct SummedColumn {
  size_t first_sum = 0;
  size_t categories = 0;  // 0 for a number
  size_t position = 0;    // among the input's one-hot and other values, or its channels
  bool is_target = false;
};

struct StatisticsLayout {
  std::vector<SummedColumn> columns;
  size_t positions = 0;
  /// For each sum, its factor in an update of norm 1. With these, no example has a norm above 1.
  std::vector<double> factors;
};

/// The columns are the description's features, or else the channels that it scales; and then any target.
StatisticsLayout statistics_layout(const DataDescription& data, int64_t bins);

void add_statistics(Algorithm& algorithm);

}  // namespace redpoll
