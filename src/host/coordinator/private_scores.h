// The scores that a private job's updates carry (see device/update/bounded_score.h), from the job's keys to a
// noisy score. Every round's sum has them. Those of the rounds between two scored versions are added up, and
// in that sum most of the rounds' correlated noise cancels.
#pragma once

#include <span>

#include "host/coordinator/aggregation.h"

namespace redpoll {

/// For a job with `[privacy]` and `evaluation.devices`. `terms` must have their clip norm and step.
Result<ScoreTerms> plan_scores(const Job& job, const Model& model, const UpdateLayout& layout,
                               const UploadTerms& terms);

/// Adds the open round to the state's window. `sum` is that of its narrow numbers, with their noise.
void add_to_score_window(const Aggregation& aggregation, std::span<const int64_t> sum, JobState& state);

/// Ends the window at the state's version, if that is due and the window has `evaluation.devices` updates, or
/// if it is the last.
std::optional<NoisyScore> end_score_window(const Aggregation& aggregation,
                                           const EvaluationSettings& evaluation, int64_t last_version,
                                           JobState& state);

/// The variance of the noise in the sum of so many rounds from `first` (from 1), as a multiple of the square
/// of `Aggregation::deviation`.
double variance_in_rounds(const PrivacyPlan& plan, int64_t first, int64_t rounds);

}  // namespace redpoll
