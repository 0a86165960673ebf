// report.html: one file with its data, its script and its styles. web/src/report.ts draws it.
#pragma once

#include <span>
#include <string>

#include "host/simulator/output/history.h"
#include "host/simulator/setup.h"

namespace redpoll {

/// The content of details.json: the job, a sample of the split unless the job is private, and the updates by
/// staleness and by class of device.
Tree details_of(const Setup& setup, const History& history);

/// What a report shows of one run.
struct RunRecord {
  std::string label;
  Tree summary;
  Tree details;       // null if the run has none
  Tree::List rounds;  // of a long run, evenly thinned

  /// In order, each line of metrics.jsonl. Set `summary` first.
  void add_round(Tree line);

  int64_t scored_rounds = 0;  // that `add_round` has seen
};

/// From a run's folder.
Result<RunRecord> read_run(const std::string& folder);

std::string report_page(std::span<const RunRecord> runs);

}  // namespace redpoll
