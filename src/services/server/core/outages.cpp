// What time does to a served job, and the times that do not count: while no server is up, and while one
// cannot do its work.
#include <algorithm>

#include "services/common/log.h"
#include "services/server/core/served_job.h"

namespace redpoll {
namespace {

using namespace std::chrono_literals;

constexpr int kTendsBeforeUnloading = 240;
// Each failure also costs the requests that shared its transaction a retry.
constexpr Duration kRestAfterNoMemory = 1s;
// A device whose upload was put off has tried again by then.
constexpr Duration kLongestShortage = 2min;
// By which a live replica's heartbeat may be late.
constexpr Duration kHeartbeatSlack = 750ms;

}  // namespace

Status ServedJob::restart_clock(Time now) {
  if (is_stopped_by_damage()) return {};
  RP_TRY(handle(Control::kStart, now));
  store_.clamp_deadlines(now + job().federation.deadline, now + job().federation.deadline);
  return {};
}

void ServedJob::interrupt() {
  pause_ = Pause::kInterrupted;
  has_ended_pause_ = false;
}

Status ServedJob::end_pause(Time now) {
  if (pause_ == Pause::kNone || has_ended_pause_) return {};
  store_.take_turn();
  RP_TRY(pause_ == Pause::kServerWasDown ? skip_downtime(now) : restart_clock(now));
  mark_served(now);
  has_ended_pause_ = true;
  return {};
}

Status ServedJob::skip_downtime(Time now) {
  const std::optional<Time> served_at = store_.served_at();
  if (!served_at) return restart_clock(now);
  const Duration downtime = now - *served_at;
  const bool others_are_up = database_.is_shared() && downtime <= heartbeat() + kHeartbeatSlack;
  if (others_are_up) return {};
  RP_TRY(handle(Control::kStart, now));
  if (!runs_on_the_clock()) return {};
  store_.postpone_deadlines(downtime);
  store_.clamp_deadlines(now, now + job().federation.deadline);
  return {};
}

bool ServedJob::runs_on_the_clock() const {
  const JobState now = state();
  if (now.tasks[TaskState::kOpen] + now.evaluations[TaskState::kOpen] > 0) return true;
  return now.phase == Phase::kRunning &&
         (now.round.updates > 0 || job().federation.give_up_after > Duration(0));
}

// After a crash, a task gains at most this much time.
Duration ServedJob::heartbeat() const {
  return std::clamp<Duration>(job().federation.deadline / 20, 250ms, 5s);
}

void ServedJob::mark_served(Time now) {
  if (runs_on_the_clock() && !is_stopped_by_damage()) store_.set_served_at(now);
}

Status ServedJob::resume(Time now) {
  if (!is_over(state().phase) && !is_stopped_by_damage()) {
    store_.take_turn();
    RP_TRY(assets());
    store_.check_round();
    store_.drop_stale_sums();
  }
  return is_stopped_by_damage() ? Status() : end_pause(now);
}

void ServedJob::ran_out_of_memory() {
  if (!shortage_) log_event(LogLevel::kError, "out_of_memory", {{"job", record_.name}});
  shortage_ = Shortage();
}

// Devices are not to lose their tasks over it. A round that is due to close stays so, and is tried again.
bool ServedJob::rests_for_memory(Time now) {
  if (!shortage_) return false;
  if (!shortage_->since) {
    shortage_->since = now;
    if (!coordinator_.can_close(state(), now)) interrupt();
  }
  const Duration lasted = std::chrono::abs(now - *shortage_->since);
  if (lasted >= std::clamp(job().federation.deadline, 2 * kRestAfterNoMemory, kLongestShortage))
    shortage_.reset();
  return lasted < kRestAfterNoMemory;
}

// So that replicas do not take turns for nothing.
bool ServedJob::needs_tick(Time now) const {
  const JobState before = state();
  if (is_over(before.phase) ? before.evaluations[TaskState::kOpen] == 0 : unmasker_trouble_.has_value())
    return false;
  return !database_.may_change() || coordinator_.can_close(before, now) ||
         coordinator_.decide(store_, Tick{.may_close = false}, now).changes.state != before;
}

Status ServedJob::tend(Time now) {
  if (rests_for_memory(now)) return {};
  RP_TRY(read_privacy());
  if (!is_stopped_by_damage()) {
    if (!is_over(state().phase)) RP_TRY(assets());
    RP_TRY(end_pause(now));
    if (needs_tick(now)) RP_TRY(handle(tick(), now));
    if (std::chrono::abs(now - store_.served_at().value_or(Time())) >= heartbeat()) mark_served(now);
    drop_old_versions();
  }
  if (idle_tends_ < kTendsBeforeUnloading && ++idle_tends_ == kTendsBeforeUnloading) {
    attachments_.clear();
    flare_state_ = {};
    cached_weights_.clear();
    scratch_update_ = {};
    use(nullptr);
  }
  return {};
}

}  // namespace redpoll
