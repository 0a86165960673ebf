// A task's place in the device's budget: it is checked when it is offered, and counted before its update
// leaves.
#include "device/runner/machine.h"

namespace redpoll::sdk {

// Otherwise it declines the task.
bool Runner::Machine::may_take_turn() {
  Result<Tree> turn = turn_of(task_, options_, identity_, host_);
  if (!turn.ok()) {
    decline(turn.error().kind == ErrorKind::kUnsupported ? "unsupported" : "failed", turn.error());
    return false;
  }
  turn_ = std::move(*turn);
  const std::optional<TurnRefusal> refusal = budget_.take(turn_, false);
  if (refusal) refuse_turn(*refusal);
  return !refusal;
}

// Whether the outbox may be sent. Otherwise a request that declines the task has taken its place.
bool Runner::Machine::count_turn() {
  if (!outbox_->is_result || std::exchange(outbox_->is_counted, true)) return true;
  const std::optional<TurnRefusal> refusal = budget_.take(turn_, true);
  if (!refusal) return true;
  drop_result();
  refuse_turn(*refusal);
  return false;
}

void Runner::Machine::refuse_turn(const TurnRefusal& refusal) {
  is_at_limit_ = refusal.is_final;
  decline(refusal.reason, refusal.error, refusal.error.kind == ErrorKind::kIo);
}

}  // namespace redpoll::sdk
