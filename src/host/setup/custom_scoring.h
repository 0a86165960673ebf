// Scoring a version by a caller's own metrics, for the simulator and for the server. They get the model's
// outputs and the targets of all the evaluation data at once.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "device/data/dataset.h"
#include "engine/runtime/trainer.h"
#include "host/job/custom_metrics.h"

namespace redpoll {

/// The most that the outputs and the targets may take together.
constexpr int64_t kMaxMetricInputBytes = int64_t{2} << 30;

/// Each tensor has all the examples, in their order. Those of differing lengths are padded at the end:
/// outputs with zeros, integer targets with the label that the loss ignores, and float targets with NaN. A
/// standardised target and its output are float64, in the data's own units.
struct MetricInputs {
  std::vector<std::optional<Tensor>> outputs;  // empty for one whose first axis is not over the examples
  std::vector<Tensor> targets;
};

/// Gives a value for each of the job's `evaluation.metrics`, in their order.
using CustomMetrics = std::function<Result<std::vector<double>>(const Model& model, MetricInputs inputs)>;

/// Refuses a job that names metrics while `metrics` is empty, or that has no data for them.
Status check_custom_metrics(const Job& job, const CustomMetrics& metrics, bool has_evaluation_data);

/// Calls `work` for each part from 0 to `count - 1`, on any threads, with a trainer that has the version's
/// weights. It stops at an error.
using ForEachPart = std::function<Status(size_t count, const std::function<Status(Trainer&, size_t)>& work)>;

/// On the calling thread. `cancelled` may be empty.
ForEachPart parts_in_turn(Trainer& trainer, std::function<bool()> cancelled);

/// Runs the data through the model in the batches of `score_evaluation_batch`, and calls `metrics` once, on
/// this thread. `planner` is any trainer of the model. It does nothing for a job without such metrics.
Result<CustomScores> score_by_custom_metrics(const Job& job, const CustomMetrics& metrics, Trainer& planner,
                                             std::span<const std::shared_ptr<const Dataset>> datasets,
                                             const ForEachPart& for_each_part);

}  // namespace redpoll
