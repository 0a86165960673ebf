// How a job's updates travel, and how they become a round's mean: clipped, masked, noised or trimmed.
#pragma once

#include <optional>
#include <span>

#include "device/update/masking.h"
#include "device/update/terms.h"
#include "host/coordinator/store.h"
#include "host/privacy/plan.h"

namespace redpoll {

/// What the bounds of outliers.h make of a valid update.
struct Screening {
  UpdateSize size;
  std::optional<UpdateFault> fault;  // if it is an outlier
  std::optional<double> clip_norm;   // if it is to be scaled down to this
};

struct RoundSecrets;

/// How a job's updates are checked, summed and turned into the next version. What devices must do with an
/// update is fixed when the job starts.
struct Aggregation {
  UploadTerms terms;  // with the first clip norm, and without the job's id
  Algorithm algorithm{.server_step = AverageStep()};
  int64_t population = 0;            // for `RoundCounts`; 0 if it is not known
  bool counts_participants = false;  // to stand in for it
  Compression download = Compression::kNone;
  bool offers_changes = false;  // a device that holds an earlier version may fetch only the rows that differ
  UpdateLayout checked;         // what the server can check of an update
  UpdateLayout summed;          // the sizes of a sum
  RobustnessSettings robustness;
  bool bounds_outliers = false;        // of each update; under masking, of each round's mean
  int64_t max_examples = kFullWeight;  // a larger claim counts as this
  /// Whether a weight is just the examples times any discount. In a job that is private, masked or of format
  /// 1, it is rounded to a whole share of `kFullWeight`.
  bool has_exact_weights = false;
  NamedTensors infinite_buffers;  // those of the first model that hold an infinity, which updates may keep
  int64_t groups = 1;             // separate sums in a round, for a median or a trimmed mean
  std::optional<PrivacyPlan> privacy;
  int64_t deviation = 0;  // of a BLT's z, or of the noise on each node of a tree, in the units of the sum
  int64_t divisor = 0;    // under privacy, the fixed count of updates that a round's sum is divided by

  int64_t rollbacks = 0;       // versions that no round has made
  int64_t rolled_back_at = 0;  // the latest of them

  static Aggregation plain(const UpdateLayout& layout) { return {.checked = layout, .summed = layout}; }

  /// The number of the open round, from 1. Noise and the limits on participation go by it.
  int64_t open_round(const JobState& state) const { return state.version - rollbacks + 1; }
  /// `terms`, with the clip norm of the open round.
  UploadTerms terms_in(const JobState& state) const;
  Rounding rounding() const;
  /// Whether the algorithm changes the basis of the weights, once this round has closed.
  bool changes_basis_at(int64_t round) const;
  /// Whether closing a round adds its noise. A simulation stands in for the unmasker.
  bool adds_noise(const RoundSecrets& secrets) const;
  bool screens_updates() const { return bounds_outliers && !terms.is_masked(); }
  /// `weights` are the current version's.
  Screening screen(const std::string& device, const Update& update, const NamedTensors& weights,
                   const JobState& state) const;
  /// Whether `admit` changes anything.
  bool admits_changed(const Screening& screening) const {
    return !terms.is_masked() && (terms.clip_norm > 0 || robustness.norm_bound || screening.clip_norm);
  }
  /// What the server does to an update that has passed, before it sums it.
  void admit(Update& update, const Screening& screening, const JobState& state) const;
};

/// `devices` is the size of the fleet, or 0 if that is not known. Refuses what cannot be done with this
/// model.
Result<Aggregation> plan_aggregation(const Job& job, const Model& model, const UpdateLayout& layout,
                                     int64_t devices);

/// Takes from the job all that may change between rounds.
void adopt_settings(Aggregation& plan, const Job& job);

/// What a round needs from outside before it can close.
struct RoundSecrets {
  std::optional<Key> noise_seed;  // never used before
  /// The unmasker's answer. Empty where the updates were summed without masks, as in a simulation.
  const std::vector<int64_t>* masks = nullptr;
};

struct RoundMean {
  UpdateTotals totals;
  double scale = 1;  // of the mean difference
  /// Why the round must be left out, if it must; then the rest means nothing.
  std::optional<std::string> spoiled;
  std::shared_ptr<const NoiseBuffers> noise_buffers;  // for the next round, also if this one is left out
};

/// Unmasks a round's sum and adds its noise, as the job asks. It advances the state's clip norm and noise
/// seeds.
Result<RoundMean> mean_of_round(const Aggregation& aggregation, const UpdateLayout& layout,
                                std::span<const UpdateSum> sums, const RoundSecrets& secrets,
                                NoiseBuffers noise_buffers, JobState& state);

/// The size of a masked round's mean, as if it were one update of one example.
UpdateSize size_of(const RoundMean& mean, const UpdateLayout& layout, const NamedTensors& weights);

/// Why a round's result cannot be the next weights, if it cannot: one of them has left the range of its type.
/// It looks only at the `changed` numbers.
std::optional<std::string> find_overflow(const Aggregation& aggregation, const UpdateLayout& layout,
                                         const NamedTensors& weights, const RowSelection& changed);

/// For each number, the median or trimmed mean of the means of those groups that have any update.
UpdateTotals robust_mean(std::span<const UpdateSum> groups, const RobustnessSettings& settings);

}  // namespace redpoll
