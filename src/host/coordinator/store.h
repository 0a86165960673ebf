// All that a coordinator remembers of a job, and the interface to whatever keeps it.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "base/tensor.h"
#include "device/update/accumulator.h"
#include "device/update/score.h"
#include "host/coordinator/outliers.h"
#include "host/coordinator/server_step.h"
#include "host/job/job.h"
#include "host/job/mean_loss.h"
#include "host/job/noisy_score.h"
#include "host/privacy/blt_noise.h"

namespace redpoll {

/// Since any fixed moment, real or virtual.
using Time = std::chrono::milliseconds;

// Stores keep the numbers of these three, so new values go last.
enum class TaskKind : uint8_t { kTrain, kEvaluate };

enum class TaskState : uint8_t {
  kOpen,
  kAccepted,
  kMisshapen,  // these three: its update was refused
  kNotFinite,
  kOutOfRange,
  kDeclined,  // by a device that cannot do it
  kExpired,
  kSurplus,   // its round or job ended without it
  kStale,     // too many rounds have passed since its version
  kReturned,  // by a device that was interrupted
  kOutlier,   // its update was refused, as far larger than those of recent rounds
};
constexpr size_t kTaskStates = static_cast<size_t>(TaskState::kOutlier) + 1;

enum class Phase : uint8_t { kRunning, kPaused, kFinished, kCancelled, kGaveUp };

/// Such as "not_finite".
std::string_view name_of(TaskState state);
std::string_view name_of(Phase phase);
bool is_refusal(TaskState state);
bool is_over(Phase phase);

/// A task. A device's latest one also carries its history, so that no table of devices is needed.
struct TaskRow {
  int64_t id = 0;
  std::string device;
  int64_t version = 0;
  Time deadline{};
  TaskState state = TaskState::kOpen;
  TaskKind kind = TaskKind::kTrain;
  Time ended{};
  std::string cohort;          // the kind of device, for counts alone
  int64_t participations = 0;  // the device's accepted updates so far
  int64_t last_round = 0;      // from 1, that the latest of them was summed in
  int64_t expiries = 0;        // the device's tasks that have expired since its last accepted update
  int64_t outlier_round = 0;   // from 1, the latest round that refused an update of the device as an outlier
};

/// For how long after the end of its latest task a device's expired tasks are held against it.
constexpr std::chrono::milliseconds expiry_memory(std::chrono::milliseconds deadline) {
  return 32 * deadline;
}

/// The events of notices: a round whose sum was left out, a server's step that failed, and an update that
/// weighed less than it claimed.
constexpr std::string_view kFailedStep = "failed_step";
constexpr std::string_view kSpoiledRound = "spoiled_round";
constexpr std::string_view kWeightLimited = "weight_limited";

/// How many tasks are in each state.
struct TaskCounts {
  std::array<int64_t, kTaskStates> by_state{};

  int64_t& operator[](TaskState state) { return by_state[static_cast<size_t>(state)]; }
  int64_t operator[](TaskState state) const { return by_state[static_cast<size_t>(state)]; }
  int64_t refused() const;
  int64_t total() const;
  bool operator==(const TaskCounts&) const = default;
};

/// Sums over the updates of one round.
struct RoundTally {
  int64_t updates = 0;
  int64_t fresh_weight = 0;  // what their weights would be if none were stale
  int64_t examples = 0;      // of those that report a loss, as far as they count
  double loss_sum = 0;       // each times those examples
  int64_t staleness = 0;

  bool operator==(const RoundTally&) const = default;
};

/// All that is stored of a job, apart from its tasks, sums and weights.
struct JobState {
  int64_t version = 0;  // rounds that have closed
  Phase phase = Phase::kRunning;
  RoundTally round;        // the open one
  Time last_progress{};    // the latest accepted update, or start
  bool refilling = false;  // `min_free_places` slots were free at once, and some still are
  TaskCounts tasks;        // of training, since the job began
  TaskCounts evaluations;
  int64_t scoring_taken = 0;  // how many devices have been given the latest due version to score
  bool is_sealed = false;     // the round takes no more updates, and waits for the unmasker
  double clip_norm = 0;       // once it has adapted
  std::string noise_seeds;    // secret; see privacy/noise.h
  LargestLoss largest_loss;   // of the open round, and not yet in its tally
  SizeBounds sizes;
  Time last_outlier{};  // the latest that added a device to the open round's outliers
  Time free_since{};    // since when the open round has had a free slot without a break
  int64_t participants =
      0;                // devices that have had an update accepted, if `Aggregation::counts_participants`
  std::string failure;  // why the server's step failed, which has paused the job; else empty
  ScoreWindow score_window;  // of the rounds since a private job's last score

  int64_t next_task_id() const { return tasks.total() + evaluations.total(); }
  bool operator==(const JobState&) const = default;
};

/// What one event changes. A store makes all of it, or none.
struct Changes {
  struct Addition {
    const Update* update;  // the event's; null if the driver sums it
    double weight;
    size_t group = 0;
    Rounding rounding = Rounding::kWhereHarmless;
    std::shared_ptr<const Update> changed;  // keeps `update` alive, if that is a clipped copy
  };
  struct Scoring {
    int64_t version;
    Score score;
  };
  /// A round closes: this is the next version, and the sums start afresh.
  struct Closing {
    std::shared_ptr<const NamedTensors> weights;
    RoundTally round;
    Time time;
    std::shared_ptr<const ServerState> server_state;
    RowSelection changed;  // the only numbers in which the weights can differ from the last version's
    std::shared_ptr<const NoiseBuffers> noise_buffers;  // null where they stay as they are
  };

  /// What an operator should hear of, though no task has failed.
  struct Notice {
    std::string_view event;
    std::string device;  // empty if it is not known
    std::string detail;
  };

  JobState state;
  std::vector<Notice> notices;
  std::vector<TaskRow> tasks;  // new rows, and rows in a new state
  std::optional<Addition> addition;
  std::optional<Scoring> scoring;
  std::optional<Closing> closing;
  std::optional<NoisyScore> noisy_score;  // for the version that `closing` makes
};

/// One job's state. The driver makes each decision and its `apply` one transaction, which may span several
/// events; a store that fails to read fails that transaction. Of a device's tasks of one kind, a store keeps
/// only the latest.
class Store {
 public:
  virtual ~Store() = default;

  virtual JobState state() const = 0;
  /// Of the current version.
  virtual std::shared_ptr<const NamedTensors> weights() const = 0;
  /// A copy of those, to make the next version of.
  virtual NamedTensors copy_of_weights(const UpdateLayout& /*layout*/) const { return *weights(); }
  /// One for each group of a robust mean, which get the updates round-robin.
  virtual std::span<const UpdateSum> sums() const = 0;
  const UpdateSum& sum() const { return sums()[0]; }
  virtual ServerState server_state() const = 0;
  /// Secret. A store forgets them when the job ends.
  virtual NoiseBuffers noise_buffers() const = 0;
  virtual std::optional<TaskRow> task(int64_t id) const = 0;
  virtual std::optional<TaskRow> latest_task_of(const std::string& device, TaskKind kind) const = 0;
  /// Those whose deadline is at or before `due`.
  virtual std::vector<TaskRow> open_tasks(Time due) const = 0;
  /// Those for training on a version below this one.
  virtual std::vector<TaskRow> open_tasks_before(int64_t version) const = 0;
};

/// A store that needs nothing but the changes to make them. The server's also needs a transaction.
class WritableStore : public Store {
 public:
  virtual Status apply(const Changes& changes) = 0;
};

}  // namespace redpoll
