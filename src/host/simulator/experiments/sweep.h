// Runs a grid of simulations side by side, each in an ordinary run folder. docs/experiments.md describes it.
#pragma once

#include "host/simulator/experiments/grid.h"
#include "host/simulator/simulate.h"

namespace redpoll {

struct SweepRun {
  size_t point = 0;  // its index among the sweep's
  int64_t seed = 0;
  std::string name;           // of its folder, within the sweep's
  bool was_finished = false;  // before this call
  Tree summary;               // null if it has written none
  std::string error;          // why it failed in this call

  /// "finished", "failed", "interrupted" or "not started".
  std::string status() const;
};

struct SweepOptions {
  /// For every run. `out` is the sweep's folder, and `threads` and `ranks` are shared out among the runs.
  /// `cancelled` is also asked often on the caller's thread.
  SimulationOptions shared;
  /// If it is set, one run follows another on the caller's thread, and it is called before each.
  std::function<void()> before_run;
  /// Only the first rank calls it, once all runs are checked.
  std::function<void(size_t runs, size_t finished)> on_start;
  /// For each run of this rank that finishes or fails; on any thread, but one call at a time.
  std::function<void(const SweepRun&)> on_run;
};

struct Sweep {
  std::string folder;
  std::vector<GridPoint> points;
  std::vector<SweepRun> runs;  // point by point
  std::string report;          // its path; empty if no run has a round to show
  std::vector<std::string> warnings;
  /// The interruption, or else the first run that failed. The rest holds all that was done.
  std::optional<Error> failure;
};

/// Checks every run and the folder before it trains. On ranks but the first, the result is empty.
Result<Sweep> sweep(const Grid& grid, const SweepOptions& options);

/// What `--json` prints: the points with their runs, and each number's mean and deviation over the seeds.
Tree summary_of(const Sweep& sweep);

}  // namespace redpoll
