// report.html: one file with its data, its script and its styles. web/src/report.ts draws it.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "host/simulator/output/history.h"
#include "host/simulator/setup.h"

namespace redpoll {

/// The content of details.json: the job, its settings, a sample of the split unless the job is private, and
/// the updates by staleness and by class of device.
Tree details_of(const Setup& setup, const History& history);

/// A value of a metric, for runs to reach.
struct Target {
  std::string metric;
  double value = 0;
  bool lower_is_better = false;

  /// `line` is one of metrics.jsonl.
  bool is_met_by(const Tree& line) const;
  bool operator==(const Target&) const = default;
};

/// What a report shows of one run.
struct RunRecord {
  std::string label;
  Tree summary;
  Tree details;       // null if the run has none
  Tree::List rounds;  // of a long run, evenly thinned

  /// In order, each line of metrics.jsonl. Set `summary` first.
  void add_round(Tree line);

  /// As `contents_of_run` gave them; null unless they were all recorded. The page must not hold them.
  Tree contents;
  int64_t scored_rounds = 0;      // that `add_round` has seen
  bool lacks_scores = false;      // whether thinning has left some out
  std::optional<Target> awaited;  // the next round that meets it is kept in any case
};

/// From a run's folder. Thinning spares the first round that meets `target`.
Result<RunRecord> read_run(const std::string& folder, const std::optional<Target>& target = {});

/// The page opens with `target`, or else with that of the jobs.
std::string report_page(std::span<const RunRecord> runs, const std::optional<Target>& target = {});

}  // namespace redpoll
