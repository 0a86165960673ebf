// What a coordinator is told, and what it answers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "device/update/update.h"
#include "host/coordinator/aggregation.h"

namespace redpoll {

/// A device asks for a task. Asking again gives the same one.
struct CheckIn {
  std::string device;
  bool can_evaluate = false;  // it has held-out data
  std::string cohort;
  bool is_new_run = false;  // it has been started since its last task
};

struct Upload {
  std::string device;
  int64_t task = 0;
  const Update* update = nullptr;    // must live until the changes are applied
  std::optional<UpdateFault> fault;  // instead of `update`, if what came could not be read as one
  /// The driver has checked the update's numbers and sums them itself, as the simulator's threads do.
  /// `update` then need not hold them.
  bool is_summed_apart = false;
  UpdateSize size;              // only with a `fault` that calls it an outlier
  bool states_examples = true;  // false if the update's are the server's guess
};

/// The answer to an evaluation task.
struct ScoreReport {
  std::string device;
  int64_t task = 0;
  Score score;
};

/// A device gives its task back, which frees its slot.
struct Decline {
  std::string device;
  int64_t task = 0;
  bool may_return = false;  // it was only interrupted, and may have another task in this round
};

/// Time has passed, or uploads have been applied: tasks may expire, and the round may close.
struct Tick {
  bool may_close = true;    // false while the driver has not yet given the store its part of the sum
  bool must_close = false;  // however many updates the round has, as under Poisson sampling
  RoundSecrets secrets;
  const ServerHook* step = nullptr;  // a strategy's, in place of the algorithm's
};

/// `kStart` is for a driver that starts, or starts again: the time before does not count as waiting.
/// `kFinish` ends the job before its last round, as when it has reached its target.
enum class Control : uint8_t { kStart, kPause, kResume, kCancel, kFinish };

using Event = std::variant<CheckIn, Upload, ScoreReport, Decline, Tick, Control>;

enum class Verdict : uint8_t {
  // To a check-in.
  kTask,       // `Reply::task` is the device's
  kRoundFull,  // no client slot is free
  kTookPart,   // this device has already trained on this version
  kTooSoon,    // it may come again at `Reply::not_before`
  kUsed,       // it has taken part, and the job does not use a device twice
  kPaused,
  kFinished,  // the job is over; also to a control that therefore changes nothing
  // To an upload, a score or a decline.
  kEnded,        // the task has just ended, in the state that `Reply::task` has
  kEndedBefore,  // a repeated or late message, which changes nothing
  kUnknownTask,  // the device holds no such task
  // To a tick or a control.
  kAdvanced,  // the round has closed
  kWaiting,   // it has not
  kFailed,    // its step failed, for the reason in `JobState::failure`, and the job is paused
};

struct Reply {
  Verdict verdict = Verdict::kWaiting;
  std::optional<TaskRow> task;
  std::string detail;  // why this update was refused, also if its task had been refused before
  Time not_before{};
};

}  // namespace redpoll
