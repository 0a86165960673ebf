// Virtual time: devices arrive, take tasks and report to the server's own coordinator.
//
// When a device reports does not depend on the numbers in its update. So a round is planned before anything
// is computed, on the assumption that every update is sound. The plan shows which updates count, and only
// those are computed. If one comes out otherwise, the round is rewound and planned again with that knowledge.
#pragma once

#include <map>
#include <queue>
#include <unordered_set>

#include "device/data/sampling.h"
#include "host/coordinator/coordinator.h"
#include "host/coordinator/memory_store.h"
#include "host/simulator/devices/downloads.h"
#include "host/simulator/setup.h"

namespace redpoll {

/// Names a training task by what decides its update, so that it is the same in every plan of a round.
struct TaskKey {
  int64_t device = 0;  // its index in the fleet
  int64_t version = 0;

  auto operator<=>(const TaskKey&) const = default;
};

/// What came of computing a task.
struct TaskOutcome {
  enum Kind : uint8_t { kSummed, kDeclined, kRefused };

  Kind kind = kSummed;
  int64_t examples = 0;  // that the update claims; a component may claim other than the device holds
  bool has_loss = false;
  double loss = 0;
  UpdateFault fault{};  // why it was refused; or, in `detail`, why components declined it
  UpdateSize size;      // for the screening of outliers
  int64_t bytes = 0;    // of an upload that is summed
};

using TaskOutcomes = std::map<TaskKey, TaskOutcome>;

/// An update that counts.
struct Contribution {
  TaskKey key;
  TaskRow task;
  std::shared_ptr<const NamedTensors> start;  // the weights of its version
  int64_t examples = 0;
  double weight = 0;
  size_t group = 0;
};

/// How a round goes, as far as the known outcomes of its tasks tell.
struct RoundPlan {
  bool can_close = false;
  std::vector<Contribution> updates;  // in the order of their arrival
  int64_t refused = 0;
  int64_t declined = 0;
  int64_t lost = 0;           // tasks that expired or were given back
  bool has_given_up = false;  // by `federation.give_up_after`
  std::string first_refusal;  // the device and the reason; outliers are among the notices
  bool has_diverged = false;  // whether that was for a number that is not finite
  std::string first_decline;  // the device and the reason, if components gave one
  std::vector<Changes::Notice> notices;
  std::vector<int64_t> started;  // the devices that were given a task
  int64_t uploads = 0;           // these two are set when it closes
  int64_t bytes_down = 0;
  std::optional<NoisyScore> noisy_score;  // that its closing has completed
};

/// A task that a device holds, and how the device will answer it.
struct PendingTask {
  // Checkpoints store these numbers, so their order must stay.
  enum Answer : uint8_t { kUpload, kDecline, kGiveBack, kSilence };

  TaskKey key;
  Answer answer = kUpload;
  int64_t examples = 0;
  std::shared_ptr<const NamedTensors> start;  // the weights of its version; only for an upload
};

class Timeline {
 public:
  /// By the time that each is due, and its task's id.
  using PendingTasks = std::map<std::pair<Time, int64_t>, PendingTask>;

  /// The timeline's whole state between two rounds, for a checkpoint.
  struct Content {
    MemoryStore::Content store;
    PendingTasks pending_tasks;
    Time now{};
    int64_t uploads = 0;
    std::optional<Downloads> downloads;
  };

  /// The set-up must outlive it.
  Timeline(const Setup& setup, double flops_per_example);

  /// The devices that could take a task now, in order. If there are none, time moves on until there are.
  std::vector<int64_t> devices_at_hand();
  /// For a job whose strategy selects, after a plan that cannot close: in the round's later plans, these
  /// devices come at the present time.
  void invite(std::vector<int64_t> devices) { invitations_.emplace_back(now_, std::move(devices)); }
  size_t invitation_count() const { return invitations_.size(); }

  /// Moves time on until the round can close, or never will. Follow it with `rewind` or `close`.
  RoundPlan plan_round(const TaskOutcomes& known);
  /// Back to the start of the round.
  void rewind();
  /// First give the store the sum and the sizes of the plan's updates. It may add a notice to the plan.
  /// `step` is as for `Tick`. If that fails, nothing has changed, and `rewind` must follow.
  Status close(RoundPlan& plan, const ServerHook* step);
  /// Ends the job, and with it the tasks that are open.
  void finish();

  MemoryStore& store() { return store_; }
  const MemoryStore& store() const { return store_; }
  /// The current weights, as devices get them.
  std::shared_ptr<const NamedTensors> offered() const { return offered_; }
  Time now() const { return now_; }
  /// `Task::rows_differing_from`, for a version as devices get it. It is valid until the round closes.
  std::function<RowSelection(int64_t)> rows_differing_from(int64_t version) const;
  /// For a device of this class with so many examples, before any variation.
  Duration time_of_task(const DeviceClass& device_class, int64_t examples) const;

  Content content() const { return {store_.content(), pending_, now_, uploads_, downloads_}; }
  void restore(Content content);

 private:
  using Waiting = std::pair<Time, int64_t>;  // when a device will check in, and its index

  // The state of one call of `plan_round`.
  struct Planning {
    const TaskOutcomes& known;
    LazyShuffle arrivals;
    std::priority_queue<Waiting, std::vector<Waiting>, std::greater<>> waiting;
    RoundPlan plan;
    int64_t lost_in_a_row = 0;
    int64_t canaries_asked = 0;
    int64_t canaries_in = 0;
  };

  bool samples() const { return setup_.job.privacy.sampling == Sampling::kPoisson; }
  bool has_set_devices() const { return samples() || setup_.job.strategy.has("select"); }
  void begin_round();
  void plan_devices(const std::vector<int64_t>& devices, Planning& planning);
  Decision send(const Event& event);
  bool takes_more(const Planning& planning) const;
  void fill_slots(Planning& planning);
  void check_in(int64_t device, Planning& planning);
  bool send_next_canary(Planning& planning);
  void send_canary(int64_t device, Planning& planning);
  void start_task(int64_t device, const TaskRow& task, const DeviceClass& device_class, Time leaves);
  void answer(Planning& planning);
  void upload(const PendingTask& pending, const TaskRow& task, const TaskOutcome& outcome,
              Planning& planning);
  std::optional<Time> next_event(const Planning& planning) const;
  void index_busy();

  const Setup& setup_;
  FederationSettings settings_;
  Coordinator coordinator_;
  MemoryStore store_;
  RandomKey key_;
  double flops_per_example_;
  int64_t download_bytes_;
  int64_t upload_bytes_;
  std::shared_ptr<const NamedTensors> offered_;
  std::vector<int64_t> sample_;  // the round's devices, under Poisson sampling
  std::vector<std::pair<Time, std::vector<int64_t>>> invitations_;  // or as a strategy has selected them

  PendingTasks pending_;
  std::unordered_set<int64_t> busy_;  // the devices that hold a task, even if the server has ended their task
  Time now_{};
  int64_t uploads_ = 0;                 // also those that were refused, or came too late
  std::optional<Downloads> downloads_;  // if devices may fetch only the rows that differ

  // How things stood when the round began.
  std::vector<PendingTasks::node_type> answered_;
  Time began_{};
  int64_t uploads_before_ = 0;
};

}  // namespace redpoll
