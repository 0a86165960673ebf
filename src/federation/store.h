// All that a coordinator remembers of a job, and the interface to whatever keeps it.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "base/tensor.h"
#include "update/accumulator.h"

namespace redpoll {

/// Since any fixed moment, real or virtual.
using Time = std::chrono::milliseconds;

enum class TaskState : uint8_t {
  kOpen,
  kAccepted,
  kMisshapen,  // these three: its update was refused
  kNotFinite,
  kOutOfRange,
  kDeclined,  // by the device
  kExpired,
  kSurplus,  // its round closed without it
};
constexpr size_t kTaskStates = static_cast<size_t>(TaskState::kSurplus) + 1;

/// Such as "not_finite".
std::string_view name_of(TaskState state);

struct TaskRow {
  int64_t id = 0;
  std::string device;
  int64_t version = 0;
  Time deadline{};
  TaskState state = TaskState::kOpen;
};

/// How many tasks are in each state.
struct TaskCounts {
  std::array<int64_t, kTaskStates> by_state{};

  int64_t& operator[](TaskState state) { return by_state[static_cast<size_t>(state)]; }
  int64_t operator[](TaskState state) const { return by_state[static_cast<size_t>(state)]; }
  int64_t refused() const;
  int64_t total() const;
};

struct JobState {
  int64_t version = 0;  // rounds that have closed
  int64_t summed = 0;   // updates in the open round
  Time last_update{};   // when the latest of them came
  TaskCounts tasks;     // since the job began; a new task's id is their total
};

/// What one event changes. A store makes all of it, or none.
struct Changes {
  struct Addition {
    const Update* update;  // the event's
    int64_t weight;
  };

  JobState state;
  std::vector<TaskRow> tasks;  // new rows, and rows in a new state
  std::optional<Addition> addition;
  std::shared_ptr<const NamedTensors> next_weights;  // not null: the round closes, and the sum starts afresh
};

/// One job's state. The driver makes each decision and its `apply` one transaction, which may span several
/// events; a store that fails to read fails that transaction.
class Store {
 public:
  virtual ~Store() = default;

  virtual JobState state() const = 0;
  /// Of the current version.
  virtual std::shared_ptr<const NamedTensors> weights() const = 0;
  virtual const UpdateSum& sum() const = 0;
  /// A store may forget a task that has ended, once two later versions exist.
  virtual std::optional<TaskRow> task(int64_t id) const = 0;
  virtual std::optional<TaskRow> latest_task_of(const std::string& device) const = 0;
  /// Those whose deadline is at or before `due`, earliest first.
  virtual std::vector<TaskRow> open_tasks(Time due) const = 0;

  virtual Status apply(const Changes& changes) = 0;
};

}  // namespace redpoll
