#include "device/algorithms/statistics.h"

#include <algorithm>
#include <cmath>

#include "device/algorithms/local_task.h"
#include "device/data/gap_marks.h"

namespace redpoll {
namespace {

// Scaling rounds, so a value this near to a bound or to the edge of a bin counts as on it.
constexpr double kEdgeTolerance = 0x1p-18;

bool is_gap_mark(float value) { return !(value >= -kLargestBound); }

void add_number(double* sums, float value, int64_t bins, double weight) {
  if (is_gap_mark(value)) {
    sums[kMissingSum] += weight;
    return;
  }
  const double clamped = std::clamp<double>(value, -1, 1);
  sums[kValueSum] += weight * clamped;
  sums[kSquareSum] += weight * (2 * clamped * clamped - 1);
  const auto bin = static_cast<int64_t>((clamped + 1 + kEdgeTolerance) / 2 * static_cast<double>(bins));
  const bool is_outside = std::fabs(value) > 1 + kEdgeTolerance;
  const int64_t place = !is_outside ? 1 + std::min(bin, bins - 1) : value < 0 ? 0 : bins + 1;
  sums[kBelowSum + static_cast<size_t>(place)] += weight;
}

// The sum that a class's index or a one-hot category counts in.
size_t sum_of_category(const SummedColumn& column, const float* values) {
  if (is_gap_mark(*values)) return kMissingSum;
  for (size_t i = 0; i < column.categories; ++i) {
    if (column.is_target ? *values == static_cast<float>(i) : values[i] == 1) return kOtherSum + 1 + i;
  }
  return kOtherSum;
}

// The values of a channel share their example's weight.
Status add_batch(const BatchView& batch, const StatisticsLayout& layout, int64_t bins, double* sums) {
  const auto rows = static_cast<size_t>(batch.data[0].shape[0]);
  for (const SummedColumn& column : layout.columns) {
    const std::span<const TensorView> tensors = column.is_target ? batch.targets : batch.data;
    const size_t positions = column.is_target ? 1 : layout.positions;
    const size_t run = tensors.empty() ? 0 : static_cast<size_t>(tensors[0].size()) / (rows * positions);
    if (run == 0 || tensors[0].dtype != DType::kFloat32) return invalid("the model lacks a column's values");
    double* const own = sums + column.first_sum;
    for (size_t row = 0; row < rows; ++row) {
      const float* values =
          static_cast<const float*>(tensors[0].data) + (row * positions + column.position) * run;
      if (column.categories > 0) ++own[sum_of_category(column, values)];
      for (size_t i = 0; column.categories == 0 && i < run; ++i)
        add_number(own, values[i], bins, 1 / static_cast<double>(run));
    }
  }
  sums[0] += static_cast<double>(rows);
  return {};
}

Status sum_examples(LocalTask& task) {
  const StatisticsTerms& terms = task.local.statistics;
  const DataDescription& data = task.trainer.model().data;
  // Checked first, since a few bytes of a model could otherwise ask for any amount of memory.
  size_t numbers = data.features.empty() ? data.input_scale(0).mean.size() : 0;
  for (const Feature& feature : data.features) numbers += feature.categories.empty() ? 1 : 0;
  if (numbers > task.layout.differences / static_cast<size_t>(terms.bins))
    return invalid("the model has no room for the sums");
  const StatisticsLayout layout = statistics_layout(data, terms.bins);
  std::vector<double> sums(layout.factors.size());
  while (const std::optional<BatchView> batch = RP_TRY(task.batches.next())) {
    RP_TRY(task.before_step(*batch));
    RP_TRY(add_batch(*batch, layout, terms.bins, sums.data()));
    task.loss = 0;
  }
  const double scale = terms.norm / std::max(sums[0], static_cast<double>(terms.weight_cap));
  NamedTensors update{{kStatisticsSums, Tensor(DType::kFloat32, {std::ssize(sums)})}};
  for (size_t i = 0; i < sums.size(); ++i)
    update[0].tensor.as<float>()[i] = static_cast<float>(sums[i] * layout.factors[i] * scale);
  return task.write(update);
}

}  // namespace

StatisticsLayout statistics_layout(const DataDescription& data, int64_t bins) {
  StatisticsLayout layout{.factors = {1}};
  double squares = 0;  // the most that one example adds to the squared norm
  const auto add = [&](size_t categories, bool is_target) {
    const size_t first = layout.factors.size();
    layout.columns.push_back({first, categories, is_target ? 0 : layout.positions, is_target});
    if (!is_target) layout.positions += std::max<size_t>(categories, 1);
    layout.factors.resize(
        first + (categories > 0 ? kOtherSum + 1 + categories : kBelowSum + 2 + static_cast<size_t>(bins)), 1);
    // A missing number adds to nothing else, and so may have all of its column's norm.
    if (categories == 0) layout.factors[first + kMissingSum] = std::sqrt(3.0);
    squares += categories > 0 ? 1 : 3;
  };
  for (const Feature& feature : data.features) add(feature.categories.size(), false);
  for (size_t i = 0; data.features.empty() && i < data.input_scale(0).mean.size(); ++i) add(0, false);
  if (!data.classes.empty() || !data.target_scale.empty()) add(data.classes.size(), true);

  // Every estimate is divided by the count, which therefore gets at least a tenth of the squared norm.
  const double of_count = std::max(1.0, squares / 9);
  layout.factors[0] = std::sqrt(of_count);
  // A hair more, so that rounding to floats cannot make an update long enough to be clipped.
  const double norm = std::sqrt(squares + of_count) * (1 + 0x1p-20);
  for (double& factor : layout.factors) factor /= norm;
  return layout;
}

void add_statistics(Algorithm& algorithm) { algorithm.train = sum_examples; }

}  // namespace redpoll
