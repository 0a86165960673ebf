// Runs a job on a simulated fleet.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "engine/model/model.h"
#include "host/coordinator/store.h"
#include "host/job/job.h"
#include "host/setup/custom_scoring.h"
#include "host/simulator/output/history.h"
#include "host/simulator/output/private_layers.h"
#include "host/simulator/setup.h"

namespace redpoll {

class Ranks;

/// What `on_round` gets. Its functions make copies, and last as long as the call.
struct RoundReport : RoundMetrics {
  std::function<NamedTensors()> weights;  // that training changes, without an algorithm's own tensors
  std::function<Model()> model;           // with its privacy stamp
  bool asks_to_stop = false;              // set it to make this round the last
};

struct SimulationOptions {
  InMemory given;
  int threads = 0;  // 0 for one on each processor, or just one if there is an app
  std::string out;  // the run folder; empty for none
  bool overwrite = false;
  bool resume = false;  // from the folder's checkpoint, if it has one
  /// Null for one process. Only the first rank uses `out`. Each must afterwards give `Ranks::agree` its
  /// outcome.
  Ranks* ranks = nullptr;

  /// These two are called on the caller's thread. Rounds that were done before a resumption are not reported.
  std::function<void(const Setup&, int threads, int64_t rounds_done)> on_start;
  std::function<void(RoundReport&)> on_round;
  CustomMetrics metrics;  // those that the job names; also called on the caller's thread
  /// Asked before each training step, on any thread; and often on the caller's, while that waits for the
  /// others.
  std::function<bool()> cancelled;
};

/// What a run ends with.
struct Simulation {
  std::string name;
  int64_t seed = 0;
  int64_t devices = 0;
  int threads = 1;  // of this rank
  std::string instruction_set;
  Model model;  // after the last round that closed
  std::string model_sha256;
  std::vector<RoundMetrics> metrics;  // of round 0 and each that closed
  std::optional<int64_t> best_round;  // absent if none was scored
  Tree::Table best;                   // that round's `view_of_best`
  bool has_best_model = false;        // in the run folder
  TaskCounts tasks;
  double seconds = 0;
  std::optional<bool> reached_target;  // absent if the job has none
  Tree privacy;                        // what it has spent; null without [privacy]
  Tree statistics;                     // the result of a job with [statistics]; else null
  PrivateLayers private_layers;        // only on the first rank
  int64_t ranks = 1;
  Tree details;  // for the report, if there is a run folder
  std::vector<std::string> warnings;
  /// Why it ended before its last round: it was cancelled, or a round had no usable update. The rest holds
  /// what had been done until then.
  std::optional<Error> stopped;
  bool was_asked_to_stop = false;  // by `on_round`, while it had rounds left; that is no error

  int64_t rounds() const { return metrics.back().round; }
  /// Of the final model, if that was evaluated.
  std::optional<double> accuracy() const;
  std::optional<double> best_accuracy() const;
};

/// Checks the job, the model, the data and the folder before it trains. The model that it ends with does not
/// depend on the number of threads or ranks.
Result<Simulation> simulate(const Job& given, SimulationOptions options = {});

}  // namespace redpoll
