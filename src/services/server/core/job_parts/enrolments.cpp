#include "services/server/core/job_parts/enrolments.h"

#include <algorithm>

#include "services/http/address.h"
#include "services/server/core/funnel.h"

namespace redpoll {
namespace {

using namespace std::chrono_literals;

// An address that was quiet may enrol so many seconds' worth at once, as a school or an office behind one
// does.
constexpr std::chrono::seconds kEnrolmentBurst = 100s;
// These two bound one call of `maintain`. On PostgreSQL each row may cost round trips.
constexpr int64_t kBatch = 256;
constexpr Duration kSweepTime = 5ms;
// Past so many, a device is noted again when it next comes.
constexpr size_t kMaxUnstoredSeen = 100'000;
constexpr Duration kCoarsestSeen = 12h;
// A user's device that has been idle so long gives way to a new one, such as the same phone after a new
// install.
constexpr Duration kReplaceableAfter = 24h;
// After a start, which may have shortened `forget_after`, devices have so long to show that they are there.
constexpr Duration kLongestWarmUp = 10min;

}  // namespace

Enrolments::Enrolments(JobStore& store, const Registration& registration)
    : store_(store), registration_(registration) {
  store_.count_users(registration.job().privacy.is_on || registration.job().masking.is_on);
}

std::chrono::nanoseconds Enrolments::wait_for_turn(const std::string& address) {
  if (std::exchange(rate_, settings().enrolment_rate) != settings().enrolment_rate)
    limiter_ = http::RateLimiter(rate_, kEnrolmentBurst);
  const std::optional<http::IpAddress> parsed = http::IpAddress::parse(address);
  return limiter_.wait_for(parsed ? parsed->subscriber() : address, http::Clock::now());
}

bool Enrolments::is_full() const {
  return store_.enrolled_devices() + store_.guest_devices() >= settings().max_enrolled;
}

bool Enrolments::make_room_for(const Transaction& transaction, const std::string& user, Time now) {
  std::vector<DeviceRecord> devices = store_.devices_of(user);
  std::erase_if(devices, [](const DeviceRecord& device) { return device.revoked || device.is_blank(); });
  if (std::ssize(devices) < settings().max_per_user) return true;
  const DeviceRecord& idlest = *std::ranges::min_element(devices, {}, &DeviceRecord::seen);
  if (now - idlest.seen < kReplaceableAfter + seen_precision() || seen_.contains(idlest.id)) return false;
  store_.remove_device(transaction, idlest);
  store_.count(funnel::kForgotten, funnel::cohort_of({}));
  return true;
}

// A device was last heard from between its `seen` and this much later.
Duration Enrolments::seen_precision() const {
  const Duration limit = settings().forget_after;
  return limit == Duration(0) ? kCoarsestSeen : std::min(limit / 8, kCoarsestSeen);
}

void Enrolments::note_seen(const DeviceRecord& device, Time now) {
  const bool is_stale = device.is_inherited || std::chrono::abs(now - device.seen) > seen_precision();
  if (is_stale && !device.is_blank() && seen_.size() < kMaxUnstoredSeen) seen_.try_emplace(device.id, device);
}

void Enrolments::store_seen(Database& database, Time now) {
  for (int64_t done = 0; done < kBatch && !seen_.empty(); ++done)
    store_.renew_device(database.lock(), seen_.extract(seen_.begin()).mapped(), now);
}

// Whether a participant could take a turn that it may not, if its latest task were forgotten.
bool Enrolments::must_remember(const TaskRow& task) const {
  const Job& job = registration_.job();
  const int64_t version = store_.state().version;
  if (task.state == TaskState::kOpen) return true;
  if (task.kind == TaskKind::kEvaluate)
    return task.state == TaskState::kAccepted && task.version + job.evaluation.every > version;
  if (task.participations == 0) return false;
  // An algorithm that counts its participants would count this one twice.
  const bool is_counted = store_.state().participants > 0;
  return job.privacy.is_on || !job.federation.device_reuse || is_counted ||
         task.last_round > registration_.steering().rounds_at(version);
}

bool Enrolments::is_forgettable(const DeviceRecord& device, Time now) const {
  const bool is_idle = now - device.seen > settings().forget_after + seen_precision();
  if (device.revoked || !is_idle || seen_.contains(device.id)) return false;
  const std::optional<TaskRow> training = store_.latest_task_of(device.id, TaskKind::kTrain);
  // The limits on a user hold only while its devices cannot become another's.
  if (training && training->participations > 0 && registration_.job().privacy.is_on) return false;
  const auto is_open = [](const std::optional<TaskRow>& task) {
    return task && task->state == TaskState::kOpen;
  };
  return !is_open(training) && !is_open(store_.latest_task_of(device.id, TaskKind::kEvaluate));
}

void Enrolments::sweep_devices(Database& database, Time now) {
  // An earlier release did not store when a device was seen, so its time starts now.
  const auto is_undated = [](const DeviceRecord& device) {
    return device.seen == Time(0) && !device.is_blank();
  };
  const auto needs_write = [&](const DeviceRecord& device) {
    return is_undated(device) || is_forgettable(device, now);
  };
  const http::Clock::time_point end = http::Clock::now() + kSweepTime;
  const std::vector<DeviceRecord> page = store_.devices_after(*sweep_->after_device, kBatch);
  for (const DeviceRecord& listed : page) {
    const std::string previous = std::exchange(*sweep_->after_device, listed.id);
    if (needs_write(listed)) {
      const Transaction transaction = database.lock();
      // Another replica may have heard from it meanwhile.
      for (const DeviceRecord& device : store_.devices_after(previous, 1)) {
        if (is_undated(device)) {
          store_.renew_device(transaction, device, now);
        } else if (is_forgettable(device, now)) {
          store_.remove_device(transaction, device);
          store_.count(funnel::kForgotten, funnel::cohort_of({}));
        }
      }
    }
    if (http::Clock::now() > end) return;
  }
  if (std::ssize(page) < kBatch) sweep_->after_device.reset();
}

void Enrolments::sweep_tasks(Database& database, Time now) {
  const Duration age = std::max(settings().forget_after, registration_.job().federation.min_gap);
  // Until its deadline, a device may still send its result again, or correct one that was refused.
  const auto is_old = [&](const TaskRow& task) {
    return now - task.ended > age && now > task.deadline && !must_remember(task);
  };
  const std::vector<TaskRow> page = store_.tasks_after(sweep_->after_task, kBatch);
  // Such a row never changes again. It can only be replaced, by one with another id.
  for (const TaskRow& task : page) {
    if (is_old(task)) store_.remove_task(database.lock(), task.id);
  }
  if (std::ssize(page) < kBatch) return sweep_.reset();
  sweep_->after_task = page.back().id;
}

void Enrolments::maintain(Database& database, Time now) {
  const http::Clock::time_point moment = http::Clock::now();
  limiter_.prune(moment);
  store_seen(database, now);
  // An ended job keeps its devices for a job that follows it.
  if (settings().forget_after == Duration(0) || is_over(store_.state().phase)) return;
  if (!next_sweep_) next_sweep_ = moment + std::min(settings().forget_after, kLongestWarmUp);
  if (!sweep_ && moment >= *next_sweep_) {
    sweep_ = Sweep();
    next_sweep_ = moment + seen_precision();
  }
  if (sweep_) sweep_->after_device ? sweep_devices(database, now) : sweep_tasks(database, now);
}

}  // namespace redpoll
