#include "host/coordinator/memory_store.h"

#include <algorithm>
#include <utility>

namespace redpoll {

MemoryStore::MemoryStore(NamedTensors weights, const UpdateLayout& layout, FederationSettings settings,
                         int64_t groups, bool keeps_participants)
    : settings_(std::move(settings)),
      weights_(std::make_shared<NamedTensors>(std::move(weights))),
      layout_(layout),
      sums_(static_cast<size_t>(groups), empty_sum(layout)),
      keeps_participants_(keeps_participants) {}

std::optional<TaskRow> MemoryStore::task(int64_t id) const {
  const auto found = tasks_.find(id);
  if (found == tasks_.end()) return std::nullopt;
  return found->second;
}

std::optional<TaskRow> MemoryStore::latest_task_of(const std::string& device, TaskKind kind) const {
  const auto& latest = latest_[static_cast<size_t>(kind)];
  const auto found = latest.find(device);
  if (found == latest.end()) return std::nullopt;
  return task(found->second);
}

std::vector<TaskRow> MemoryStore::open_tasks(Time due) const {
  std::vector<TaskRow> rows;
  for (const auto& [deadline, id] : by_deadline_) {
    if (deadline > due) break;
    rows.push_back(tasks_.at(id));
  }
  return rows;
}

std::vector<TaskRow> MemoryStore::open_tasks_before(int64_t version) const {
  std::vector<TaskRow> rows;
  for (const auto& [trained_on, id] : by_version_) {
    if (trained_on >= version) break;
    rows.push_back(tasks_.at(id));
  }
  return rows;
}

Status MemoryStore::apply(const Changes& changes) {
  state_ = changes.state;
  for (const TaskRow& row : changes.tasks) {
    if (marked_) journal_.push_back({row.device, row.kind, latest_task_of(row.device, row.kind)});
    put(row);
  }
  if (const auto& addition = changes.addition; addition && addition->update != nullptr)
    accumulate(sums_[addition->group], *addition->update, layout_, addition->weight, addition->rounding);
  if (changes.scoring) scores_[changes.scoring->version] += changes.scoring->score;
  if (changes.closing) {
    recent_.add(state_.version, changes.closing->changed, std::exchange(weights_, changes.closing->weights));
    server_state_ = changes.closing->server_state;
    if (changes.closing->noise_buffers) noise_buffers_ = changes.closing->noise_buffers;
    marked_.reset();
    for (UpdateSum& sum : sums_) clear(sum);
    // Pruning only when the rows have doubled keeps the cost per task constant.
    if (tasks_.size() >= 2 * remembered_) forget_old_tasks(changes.closing->time);
  }
  if (is_over(state_.phase)) noise_buffers_ = std::make_shared<const NoiseBuffers>();
  return {};
}

void MemoryStore::mark() {
  marked_ = state_;
  journal_.clear();
}

void MemoryStore::rewind() {
  RP_CHECK(marked_.has_value());
  for (; !journal_.empty(); journal_.pop_back()) {
    const Earlier& earlier = journal_.back();
    forget_latest(earlier.device, earlier.kind);
    if (earlier.row) put(*earlier.row);
  }
  state_ = *std::exchange(marked_, std::nullopt);
  for (UpdateSum& sum : sums_) {
    if (sum.updates > 0) clear(sum);
  }
}

MemoryStore::Content MemoryStore::content() const {
  Content content{state_, weights_, server_state_, noise_buffers_};
  for (const auto& [id, row] : tasks_) content.tasks.push_back(row);
  std::ranges::sort(content.tasks, {}, &TaskRow::id);
  return content;
}

void MemoryStore::restore(Content content) {
  state_ = content.state;
  weights_ = std::move(content.weights);
  server_state_ = std::move(content.server_state);
  noise_buffers_ = std::move(content.noise_buffers);
  for (const TaskRow& row : content.tasks) put(row);
}

void MemoryStore::forget_latest(const std::string& device, TaskKind kind) {
  const int64_t id = latest_[static_cast<size_t>(kind)].extract(device).mapped();
  const TaskRow row = std::move(tasks_.extract(id).mapped());
  by_deadline_.erase({row.deadline, id});
  by_version_.erase({row.version, id});
}

void MemoryStore::put(const TaskRow& row) {
  const auto [latest, is_first] = latest_[static_cast<size_t>(row.kind)].try_emplace(row.device, row.id);
  if (latest->second != row.id) tasks_.erase(std::exchange(latest->second, row.id));
  tasks_[row.id] = row;
  if (row.state != TaskState::kOpen) {
    by_deadline_.erase({row.deadline, row.id});
    by_version_.erase({row.version, row.id});
    return;
  }
  by_deadline_.emplace(row.deadline, row.id);
  if (row.kind == TaskKind::kTrain) by_version_.emplace(row.version, row.id);
}

void MemoryStore::forget_old_tasks(Time now) {
  const int64_t last_scored = scores_.empty() ? 0 : scores_.rbegin()->first;
  std::erase_if(tasks_, [&](const auto& entry) {
    const TaskRow& row = entry.second;
    const bool bars_device = (keeps_participants_ && row.participations > 0) ||
                             (!settings_.device_reuse && row.state == TaskState::kAccepted) ||
                             row.ended + settings_.min_gap > now ||
                             (row.expiries > 0 && row.ended + expiry_memory(settings_.deadline) > now);
    const bool matters = row.kind == TaskKind::kTrain ? bars_device || row.version + 2 > state_.version
                                                      : row.version >= last_scored;
    if (row.state == TaskState::kOpen || matters) return false;
    latest_[static_cast<size_t>(row.kind)].erase(row.device);
    return true;
  });
  remembered_ = tasks_.size();
}

}  // namespace redpoll
