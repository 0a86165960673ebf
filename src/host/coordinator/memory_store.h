// A store in memory, whose size depends on the recent tasks and not on the fleet.
#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "host/coordinator/recent_versions.h"
#include "host/coordinator/store.h"
#include "host/job/job.h"

namespace redpoll {

/// One thread at a time may use it. It forgets an ended task once no rule of the job depends on it.
class MemoryStore final : public WritableStore {
 public:
  MemoryStore(NamedTensors weights, const UpdateLayout& layout, FederationSettings settings,
              int64_t groups = 1, bool keeps_participants = false);

  JobState state() const override { return state_; }
  std::shared_ptr<const NamedTensors> weights() const override { return weights_; }
  NamedTensors copy_of_weights(const UpdateLayout& layout) const override {
    return recent_.copy_of(*weights_, layout);
  }
  std::span<const UpdateSum> sums() const override { return sums_; }
  ServerState server_state() const override { return *server_state_; }
  NoiseBuffers noise_buffers() const override { return *noise_buffers_; }
  std::optional<TaskRow> task(int64_t id) const override;
  std::optional<TaskRow> latest_task_of(const std::string& device, TaskKind kind) const override;
  std::vector<TaskRow> open_tasks(Time due) const override;
  std::vector<TaskRow> open_tasks_before(int64_t version) const override;
  Status apply(const Changes& changes) override;

  const RecentVersions& recent_versions() const { return recent_; }

  /// What devices have found, by version.
  const std::map<int64_t, Score>& scores() const { return scores_; }

  /// Adds the sum of updates that came with `Upload::is_summed_apart`.
  void add(const UpdateSum& part, size_t group) { merge(sums_[group], part); }
  /// Records the size of one of those updates, for the bounds on outliers.
  void add(const std::string& device, const UpdateSize& size, double weight) {
    state_.sizes.add_accepted(device, size, weight);
  }

  /// From now until the round closes, `rewind` can put the state, the sums and the tasks back as they are.
  void mark();
  void rewind();

  /// All that it holds between two rounds, scores aside.
  struct Content {
    JobState state;
    std::shared_ptr<const NamedTensors> weights;
    std::shared_ptr<const ServerState> server_state;
    std::shared_ptr<const NoiseBuffers> noise_buffers;
    std::vector<TaskRow> tasks;
  };
  Content content() const;
  /// For a new store. The weights must not have been created const; see `RecentVersions::add`.
  void restore(Content content);

 private:
  // A device's latest task before some change.
  struct Earlier {
    std::string device;
    TaskKind kind;
    std::optional<TaskRow> row;
  };

  void forget_latest(const std::string& device, TaskKind kind);
  void put(const TaskRow& row);
  void forget_old_tasks(Time now);

  FederationSettings settings_;
  JobState state_;
  std::shared_ptr<const NamedTensors> weights_;
  std::shared_ptr<const ServerState> server_state_ = std::make_shared<const ServerState>();
  std::shared_ptr<const NoiseBuffers> noise_buffers_ = std::make_shared<const NoiseBuffers>();
  mutable RecentVersions recent_;
  UpdateLayout layout_;
  std::vector<UpdateSum> sums_;
  bool keeps_participants_;
  std::unordered_map<int64_t, TaskRow> tasks_;
  std::array<std::unordered_map<std::string, int64_t>, 2> latest_;  // for each kind of task
  std::set<std::pair<Time, int64_t>> by_deadline_;                  // open tasks, with their ids
  std::set<std::pair<int64_t, int64_t>> by_version_;                // those that train
  size_t remembered_ = 0;  // tasks left by the last `forget_old_tasks`
  std::map<int64_t, Score> scores_;
  std::optional<JobState> marked_;
  std::vector<Earlier> journal_;  // since the mark
};

}  // namespace redpoll
