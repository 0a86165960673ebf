#include "federation/memory_store.h"

#include <algorithm>

namespace redpoll {

MemoryStore::MemoryStore(NamedTensors weights, UpdateLayout layout)
    : layout_(std::move(layout)),
      weights_(std::make_shared<const NamedTensors>(std::move(weights))),
      sum_(empty_sum(layout_)) {}

std::optional<TaskRow> MemoryStore::task(int64_t id) const {
  const auto found = tasks_.find(id);
  if (found == tasks_.end()) return std::nullopt;
  return found->second;
}

std::optional<TaskRow> MemoryStore::latest_task_of(const std::string& device) const {
  const auto found = latest_.find(device);
  if (found == latest_.end()) return std::nullopt;
  return task(found->second);
}

std::vector<TaskRow> MemoryStore::open_tasks(Time due) const {
  std::vector<TaskRow> rows;
  for (const auto& [deadline, id] : open_) {
    if (deadline > due) break;
    rows.push_back(tasks_.at(id));
  }
  return rows;
}

Status MemoryStore::apply(const Changes& changes) {
  state_ = changes.state;
  for (const TaskRow& row : changes.tasks) {
    tasks_[row.id] = row;
    if (row.state == TaskState::kOpen) {
      latest_[row.device] = row.id;
      open_.emplace(row.deadline, row.id);
    } else {
      open_.erase({row.deadline, row.id});
    }
  }
  if (changes.addition) accumulate(sum_, *changes.addition->update, changes.addition->weight);
  if (changes.next_weights) {
    weights_ = changes.next_weights;
    sum_ = empty_sum(layout_);
    forget_old_tasks();
  }
  return {};
}

void MemoryStore::forget_old_tasks() {
  std::erase_if(tasks_, [&](const auto& entry) {
    return entry.second.state != TaskState::kOpen && entry.second.version + 2 <= state_.version;
  });
  std::erase_if(latest_, [&](const auto& entry) { return !tasks_.contains(entry.second); });
}

}  // namespace redpoll
