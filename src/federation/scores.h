// Scores as users see them: metrics by name, their spread over devices, and a job's target.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "federation/job.h"
#include "update/score.h"

namespace redpoll {

/// How many devices had each value, to three digits. So it stays small, and does not say whose a value was.
using Spread = std::map<double, int64_t>;

/// The scores of one version, from one or more data sets.
struct ScoreSheet {
  Score total;
  int64_t reports = 0;
  Spread accuracies;
  Spread losses;

  void add(const Score& score);
};

/// For stores. A sum that is not finite comes back as infinity.
Tree tree_of(const ScoreSheet& sheet);
ScoreSheet sheet_in(const Tree& tree);

/// "loss", "accuracy" and so on, each also with "device_" in front.
std::vector<std::string> metric_names();

/// Those that suit the task; and of the devices' scores, also their number and their spread.
Tree::Table metrics_of(const std::optional<Score>& on_data, const std::optional<ScoreSheet>& on_devices);

/// Whether the job has a target, and these metrics reach it.
bool reaches_target(const EvaluationSettings& evaluation, const Tree& metrics);

/// Refuses a target in a metric that is not among these.
Status check_target(const Job& job, const Tree& metrics);

}  // namespace redpoll
