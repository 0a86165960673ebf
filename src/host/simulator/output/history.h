// The record of a simulation's rounds.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "host/coordinator/store.h"
#include "host/job/custom_metrics.h"
#include "host/job/scores.h"

namespace redpoll {

struct RoundMetrics {
  int64_t round = 0;  // 0 stands for the starting model
  int64_t updates = 0;
  int64_t refused = 0;
  int64_t declined = 0;
  int64_t lost = 0;     // tasks that expired or were given back
  int64_t dropped = 0;  // tasks that the round ended, as surplus or stale
  std::optional<double> train_loss;
  std::optional<double> learning_rate;
  std::optional<double> staleness;  // the mean
  std::optional<Score> evaluation;
  std::optional<ScoreSheet> on_devices;
  CustomScores custom;
  int64_t bytes_up = 0;  // these four count from the start
  int64_t bytes_down = 0;
  double seconds = 0;
  double virtual_seconds = 0;
};

/// Every round's metrics, and the counts for the report and the warnings.
struct History {
  std::vector<RoundMetrics> metrics;                // of round 0 and each that closed
  std::map<std::string, int64_t> updates_by_class;  // of device
  std::map<int64_t, int64_t> updates_by_staleness;
  int64_t capped = 0;  // updates that stood for more examples than `federation.weight_cap`
  std::string first_refusal;
  /// By the event of a notice: how many there were, and the text of the first.
  std::map<std::string, std::pair<int64_t, std::string>> notices;

  void add(const Changes::Notice& notice, int64_t round);
  /// A sentence for each kind of notice.
  std::vector<std::string> notice_warnings() const;
};

/// A line of metrics.jsonl.
Tree record_of(const RoundMetrics& metrics);

/// The whole history, for a checkpoint.
Tree tree_of(const History& history);
History history_in(const Tree& tree);

}  // namespace redpoll
