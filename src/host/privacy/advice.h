// How the size of a round, a device's participations and the rounds trade against noise in a fleet of a given
// size.
#pragma once

#include "host/privacy/plan.h"

namespace redpoll {

constexpr int64_t kMaxAdvisedDevices = 10'000'000'000;

/// What is absent comes from the job, or else has a default.
struct FleetQuestion {
  int64_t devices = 0;
  std::optional<double> hours;  // of each day that a device is available
  std::optional<double> epsilon;
  std::optional<double> delta;
  std::optional<int64_t> rounds;
  std::optional<int64_t> participations;  // the most that may be asked of a device
};

/// A setting that the fleet can fill, with the least noise that keeps to the budget.
struct Tradeoff {
  int64_t rounds = 0;
  int64_t participations = 0;  // that were allowed; `limits` may need fewer
  int64_t updates_per_round = 0;
  Participation limits;
  double noise_multiplier = 0;
  /// In each number of a round's mean update, in clip norms. Where rounds share their noise, it is the
  /// standard deviation of independent noise that would leave as much in the model.
  double noise = 0;
};

struct Advice {
  int64_t devices = 0;
  int64_t available = 0;
  std::vector<Tradeoff>
      choices;  // the largest rounds that the fleet fills, by participations and then by rounds
  Tradeoff recommended;
  std::string toml;  // its keys
  Job job;           // with them
  std::vector<std::string> notes;
};

/// The job as a private one, with the budget that is asked about. A model that is prepared for it counts the
/// spend of its `data.statistics`.
Result<Job> with_advised_budget(Job job, const FleetQuestion& question);

/// It recommends the job's rounds, with the fewest participations and then the smallest rounds whose noise is
/// slight; or else the least noise. The job needs no `[privacy]`. `model` may be null.
Result<Advice> advise(Job job, const Model* model, const FleetQuestion& question);

Tree::Table summary_of(const Advice& advice);

}  // namespace redpoll
