// A store in memory, whose size depends on the recent tasks and not on the fleet.
#pragma once

#include <set>
#include <unordered_map>

#include "federation/store.h"

namespace redpoll {

/// One thread at a time may use it.
class MemoryStore final : public Store {
 public:
  MemoryStore(NamedTensors weights, UpdateLayout layout);

  JobState state() const override { return state_; }
  std::shared_ptr<const NamedTensors> weights() const override { return weights_; }
  const UpdateSum& sum() const override { return sum_; }
  std::optional<TaskRow> task(int64_t id) const override;
  std::optional<TaskRow> latest_task_of(const std::string& device) const override;
  std::vector<TaskRow> open_tasks(Time due) const override;
  Status apply(const Changes& changes) override;

 private:
  void forget_old_tasks();

  UpdateLayout layout_;
  JobState state_;
  std::shared_ptr<const NamedTensors> weights_;
  UpdateSum sum_;
  std::unordered_map<int64_t, TaskRow> tasks_;
  std::unordered_map<std::string, int64_t> latest_;
  std::set<std::pair<Time, int64_t>> open_;  // deadline and id
};

}  // namespace redpoll
