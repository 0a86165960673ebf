// Scores as users see them: metrics by name, their spread over devices, and a job's target.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "device/update/score.h"
#include "host/job/job.h"
#include "host/job/noisy_score.h"

namespace redpoll {

/// A histogram of a metric over devices, with each value rounded to three digits. So it stays small, and does
/// not say whose a value was.
using Spread = std::map<double, int64_t>;

/// The scores of one version, from one or more data sets. They are bounded, so that no single report can
/// decide them.
struct ScoreSheet {
  /// The sum of all reports. One that claims far more examples than any other counts as the next largest
  /// does, and one whose loss or error is far beyond all others' is left out.
  Score total;
  int64_t reports = 0;
  Spread accuracies;
  Spread losses;
  /// The few reports that are first or second by some size or metric, kept apart so that `total` can be
  /// worked out again; and the sum of the others.
  std::vector<Score> extremes;
  Score others;
  std::optional<NoisyScore> noisy;  // in a private job, in place of all the above

  void add(const Score& score);
};

/// For stores. A sum that is not finite comes back as infinity.
Tree tree_of(const ScoreSheet& sheet);
ScoreSheet sheet_in(const Tree& tree);

/// "loss", "accuracy" and so on, each also with "device_" in front.
std::vector<std::string> metric_names();

/// These take one of those names.
bool is_on_devices(std::string_view metric);
bool is_better_when_higher(std::string_view metric);

/// The metrics that suit the task; and of the devices' scores, also their number and their spread.
Tree::Table metrics_of(const std::optional<Score>& on_data, const std::optional<ScoreSheet>& on_devices);

/// The devices' metrics alone, without "device_" in front.
Tree::Table plain_metrics_of(const ScoreSheet& on_devices);
/// How many devices have scored. In a private job it is an estimate.
int64_t scoring_devices(const ScoreSheet& on_devices);

/// Whether the job has a target, and these scores reach it. Those of several devices must also reach it
/// without any one of them.
bool reaches_target(const EvaluationSettings& evaluation, const std::optional<Score>& on_data,
                    const std::optional<ScoreSheet>& on_devices);

/// Refuses keys of `[evaluation]` that do not go together.
Status check_evaluation(const Job& job);

/// Refuses a target or a best version by a metric that is not among these. Devices' metrics pass until
/// devices have scored.
Status check_metrics_exist(const Job& job, const Tree& metrics);

}  // namespace redpoll
