#include "services/server/core/job_parts/outages.h"

#include <algorithm>

#include "services/common/log.h"

namespace redpoll {
namespace {

using namespace std::chrono_literals;

// Each failure also costs the requests that shared its transaction a retry.
constexpr Duration kRestAfterNoMemory = 1s;
// A device whose upload was put off has tried again by then.
constexpr Duration kMaxShortage = 2min;
// By which a live replica's heartbeat may be late.
constexpr Duration kHeartbeatSlack = 750ms;

}  // namespace

void Outages::interrupt() {
  pause_ = Pause::kInterrupted;
  has_ended_pause_ = false;
}

Duration Outages::longest_deadline() const {
  Duration longest = job_.federation.deadline;
  for (const Steering::EarlierTerms& terms : steering_.earlier)
    longest = std::max(longest, terms.job.federation.deadline);
  return longest;
}

void Outages::reset_deadlines(const Transaction& transaction, Time now) {
  store_.clamp_deadlines(transaction, now + job_.federation.deadline, now + longest_deadline());
}

void Outages::skip_since(const Transaction& transaction, Time then, Time now) {
  const JobState state = store_.state();
  if (state.tasks[TaskState::kOpen] + state.evaluations[TaskState::kOpen] == 0) return;
  store_.postpone_deadlines(transaction, std::max(Duration(0), now - then));
  store_.clamp_deadlines(transaction, now, now + longest_deadline());
}

bool Outages::end_pause(const Transaction& transaction, Time now) {
  const std::optional<Time> served_at = pause_ == Pause::kServerWasDown ? store_.served_at() : std::nullopt;
  const bool others_were_up =
      served_at && database_.is_shared() && now - *served_at <= heartbeat_interval() + kHeartbeatSlack;
  if (!served_at) {
    reset_deadlines(transaction, now);
  } else if (!others_were_up && depends_on_clock()) {
    store_.postpone_deadlines(transaction, now - *served_at);
    store_.clamp_deadlines(transaction, now, now + longest_deadline());
  }
  mark_served(now);
  has_ended_pause_ = true;
  return !others_were_up;
}

bool Outages::depends_on_clock() const {
  const JobState state = store_.state();
  if (state.tasks[TaskState::kOpen] + state.evaluations[TaskState::kOpen] > 0) return true;
  return state.phase == Phase::kRunning &&
         (state.round.updates > 0 || job_.federation.give_up_after > Duration(0));
}

// After a crash, a task gains at most this much time.
Duration Outages::heartbeat_interval() const {
  return std::clamp<Duration>(job_.federation.deadline / 20, 250ms, 5s);
}

void Outages::mark_served(Time now) {
  if (depends_on_clock() && !store_.is_stopped_by_damage()) store_.set_served_at(database_.lock(), now);
}

void Outages::heartbeat(Time now) {
  if (std::chrono::abs(now - store_.served_at().value_or(Time())) >= heartbeat_interval()) mark_served(now);
}

void Outages::mark_with_changes(const Transaction& transaction, Time now) {
  if (store_.has_changes() && pause_ == Pause::kNone) store_.set_served_at(transaction, now);
}

void Outages::unmasker_failed(const Error& error) {
  if (!std::exchange(unmasker_trouble_, error))
    log_event(LogLevel::kError, "unmasker_failed", {{"job", job_.name}, {"error", error.message}});
}

bool Outages::unmasker_answered() {
  if (!std::exchange(unmasker_trouble_, std::nullopt)) return false;
  log_event(LogLevel::kInfo, "unmasker_recovered", {{"job", job_.name}});
  return true;
}

void Outages::ran_out_of_memory() {
  if (!shortage_) log_event(LogLevel::kError, "out_of_memory", {{"job", job_.name}});
  shortage_ = Shortage();
}

// Devices are not to lose their tasks over it. A round that is due to close stays so, and is tried again.
bool Outages::rests_for_memory(bool can_close_round, Time now) {
  if (!shortage_) return false;
  if (!shortage_->since) {
    shortage_->since = now;
    if (!can_close_round) interrupt();
  }
  const Duration lasted = std::chrono::abs(now - *shortage_->since);
  if (lasted >= std::clamp(job_.federation.deadline, 2 * kRestAfterNoMemory, kMaxShortage)) shortage_.reset();
  return lasted < kRestAfterNoMemory;
}

void Outages::on_commit() {
  if (std::exchange(has_ended_pause_, false)) pause_ = Pause::kNone;
  const JobState stored = store_.state();
  const int64_t progress = stored.version + stored.tasks[TaskState::kAccepted];
  if (std::exchange(stored_progress_, progress) != progress) shortage_.reset();
}

}  // namespace redpoll
