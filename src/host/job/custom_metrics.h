// The names and the values of the metrics that a caller computes itself. host/setup/custom_scoring.h gives
// them their outputs and targets.
#pragma once

#include <string_view>

#include "host/job/job.h"

namespace redpoll {

constexpr size_t kMaxCustomMetrics = 100;
constexpr size_t kMaxMetricNameBytes = 64;

/// A double for each of `evaluation.metrics`, under its name; NaN where the metric gave nothing finite. It is
/// empty for a version that was not scored. Its entries go after those of `metrics_of`.
using CustomScores = Tree::Table;

/// From a table that was stored as JSON, which has null for NaN.
CustomScores custom_scores_in(const Tree& stored);

bool is_custom_metric(const EvaluationSettings& evaluation, std::string_view name);
/// `is_better_when_higher`, for custom metrics too.
bool prefers_higher(const EvaluationSettings& evaluation, std::string_view metric);

/// Whether the job's target is for one of these, and that reaches it. `reaches_target` is for the others.
bool reaches_custom_target(const EvaluationSettings& evaluation, const CustomScores& scores);

/// Refuses a custom metric whose name is taken, and a key of `[evaluation]` that names no metric.
Status check_metric_names(const Job& job);

/// For a job that is run without this one of its `evaluation.metrics`.
Error missing_custom_metric(const Job& job, std::string_view name);

}  // namespace redpoll
