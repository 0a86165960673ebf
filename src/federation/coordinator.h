// The rules of a job: who gets a task, which updates count, and when the model advances. From stored state
// and an event to changes and a reply, with no clock, thread, file or memory of its own.
#pragma once

#include <cstdint>
#include <string>
#include <variant>

#include "federation/job.h"
#include "federation/store.h"
#include "update/update.h"

namespace redpoll {

/// A device asks for a task. Asking again gives the same one.
struct CheckIn {
  std::string device;
};

struct Upload {
  std::string device;
  int64_t task = 0;
  const Update* update = nullptr;  // must live until the changes are applied
};

/// A device gives its task back, which frees its place.
struct Decline {
  std::string device;
  int64_t task = 0;
};

/// Time has passed, or uploads have been applied: tasks may expire, and the round may close.
struct Tick {};

using Event = std::variant<CheckIn, Upload, Decline, Tick>;

enum class Verdict : uint8_t {
  kTask,         // to a check-in: train on `Reply::task`
  kRoundFull,    // to a check-in: there is no place now
  kTookPart,     // to a check-in: this device has had its turn in this round
  kFinished,     // to a check-in: the job is over
  kEnded,        // to an upload or a decline: the task has just ended, in the state that `Reply::task` has
  kEndedBefore,  // a repeated or late message, which changes nothing
  kUnknownTask,  // the device holds no such task
  kAdvanced,     // to a tick: the round has closed
  kWaiting,      // to a tick: it has not
};

struct Reply {
  Verdict verdict = Verdict::kWaiting;
  std::optional<TaskRow> task;
  std::string detail;  // why an update was refused
};

struct Decision {
  Changes changes;
  Reply reply;  // to be sent only once the changes are stored
};

class Coordinator {
 public:
  Coordinator(FederationSettings settings, UpdateLayout layout)
      : settings_(std::move(settings)), layout_(std::move(layout)) {}

  Decision decide(const Store& store, const Event& event, Time now) const;

  /// `decide`, and then `Store::apply`.
  Result<Reply> handle(Store& store, const Event& event, Time now) const;

  /// Whether a device that has not had its turn would get a task, unless the job is over.
  bool has_place(const JobState& state) const;

 private:
  Reply on(const Store& store, const CheckIn& event, Time now, Changes& changes) const;
  Reply on(const Store& store, const Upload& event, Time now, Changes& changes) const;
  Reply on(const Store& store, const Decline& event, Time now, Changes& changes) const;
  Reply on(const Store& store, const Tick& event, Time now, Changes& changes) const;

  bool can_close(const JobState& state, Time now) const;
  int64_t weight_of(const Update& update) const;

  FederationSettings settings_;
  UpdateLayout layout_;
};

}  // namespace redpoll
