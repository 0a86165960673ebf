// Runs side by side: which are seeds of one job, and when each reached a target.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "host/simulator/output/report.h"

namespace redpoll {

/// Runs of one model and data, whose settings differ only in `seed`.
struct RunGroup {
  std::string label;
  std::string baseline;      // "central" or "alone"; empty for a federated run
  std::vector<size_t> runs;  // indices
  /// Those of its contents that differ among the groups, numbered as in {"model", "#2"}. See run_contents.h.
  std::map<std::string, std::string> contents;
};

/// In the order of their first runs, with baselines last. No group has a seed twice: such runs are repeats,
/// or differ in something that is not recorded.
std::vector<RunGroup> group_runs(std::span<const RunRecord> runs);

/// The names of the user's own metrics, among all the runs.
std::vector<std::string> own_metrics(std::span<const RunRecord> runs);

/// The target of the first run whose job has one.
std::optional<Target> target_of_jobs(std::span<const RunRecord> runs);

/// Refuses a metric that no run has, and a value that it cannot take. Without a name, the metric is that of
/// the jobs' target, or else accuracy.
Result<Target> choose_target(std::span<const RunRecord> runs, std::string metric, double value);

/// The line of the first round that was scored at the target; null if none was.
const Tree* round_at_target(const RunRecord& run, const Target& target);

}  // namespace redpoll
