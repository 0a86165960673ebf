// The rules of a job: who gets a task, which updates count, and when the model advances. The coordinator is a
// pure function from the stored state and an event to changes and a reply. It has no clock, thread, file or
// state of its own, so the server and the simulator can both drive it.
#pragma once

#include <cstdint>

#include "host/coordinator/events.h"
#include "host/coordinator/store.h"
#include "host/job/job.h"

namespace redpoll {

struct Decision {
  Changes changes;
  Reply reply;  // to be sent only once the changes are stored
};

/// A job has `concurrency` client slots, and each open training task holds one. A synchronous job is an
/// asynchronous one that allows no staleness, and frees a reporting device's slot only when the round closes.
class Coordinator {
 public:
  Coordinator(FederationSettings settings, EvaluationSettings evaluation, UpdateLayout layout,
              std::optional<Aggregation> aggregation = {});

  Decision decide(const Store& store, const Event& event, Time now) const;

  /// `decide`, and then `WritableStore::apply`.
  Result<Reply> handle(WritableStore& store, const Event& event, Time now) const;

  /// Makes an earlier version's `weights` the next version. The open round is dropped, open tasks end, and
  /// all that the server has learnt from rounds starts afresh, apart from what privacy rests on. `latest` are
  /// the current weights, which only an algorithm with `start_afresh` needs.
  Changes roll_back(const Store& store, NamedTensors weights, const NamedTensors& latest, Time now) const;
  /// Lets a finished job go on, with an empty round. This coordinator must have rounds left for it.
  Changes reopen(const Store& store, Time now) const;

  /// How many training tasks could be given out now.
  int64_t free_slots(const JobState& state) const;

  /// Whether a tick would close the round, if no task were to expire.
  bool can_close(const JobState& state, Time now) const;

  /// When a round that is not full closes with what it has, unless something else happens first.
  std::optional<Time> closing_time(const JobState& state) const;
  /// The version that devices are asked to score, if the job asks any.
  std::optional<int64_t> scored_version(const JobState& state) const;

 private:
  struct Step {
    ServerStep next;
    RowSelection changed;
  };

  Reply on(const Store& store, const CheckIn& event, Time now, Changes& changes) const;
  Reply on(const Store& store, const Upload& event, Time now, Changes& changes) const;
  Reply on(const Store& store, const ScoreReport& event, Time now, Changes& changes) const;
  Reply on(const Store& store, const Decline& event, Time now, Changes& changes) const;
  Reply on(const Store& store, const Tick& event, Time now, Changes& changes) const;
  Reply on(const Store& store, const Control& event, Time now, Changes& changes) const;

  std::optional<TaskRow> scoring_task(const Store& store, const CheckIn& event, Time now,
                                      Changes& changes) const;
  std::optional<Reply> reason_to_wait(const CheckIn& event, const TaskRow& latest, const JobState& state,
                                      Time now) const;
  TaskRow open_task(const CheckIn& event, TaskKind kind, int64_t version, Time now, Changes& changes) const;
  Reply end_task(TaskRow row, TaskState state, Time now, Changes& changes) const;
  bool is_full(const JobState& state) const {
    return state.is_sealed || state.round.updates >= settings_.updates_per_round;
  }
  bool may_correct(const TaskRow& row, const JobState& state, Time now) const;
  int64_t expiries_of(const TaskRow& latest, Time now) const;
  Screening inspect(const Store& store, const Upload& upload, const JobState& state) const;
  Reply refuse(TaskRow row, Screening screening, Time now, Changes& changes) const;
  /// An update's weight, and what that would be if it were fresh.
  std::pair<double, int64_t> weights_for(int64_t examples, int64_t staleness) const;
  Reply accept(TaskRow row, const Upload& upload, const Screening& screening, Time now,
               Changes& changes) const;
  Result<std::optional<Step>> usable_step(const Store& store, const Tick& tick,
                                          std::shared_ptr<const NoiseBuffers>& noise_buffers,
                                          Changes& changes) const;
  RoundCounts counts_in(const JobState& state) const;
  Status close_round(const Store& store, const Tick& tick, Time now, Changes& changes) const;
  void drop_tasks(std::vector<TaskRow> rows, TaskState state, Time now, Changes& changes) const;
  int64_t last_version() const { return settings_.rounds + aggregation_.rollbacks; }
  int64_t max_staleness() const { return settings_.is_async() ? settings_.max_staleness : 0; }

  FederationSettings settings_;
  EvaluationSettings evaluation_;
  UpdateLayout layout_;
  Aggregation aggregation_;
};

}  // namespace redpoll
