#include "server/admin/examination.h"

#include <algorithm>

#include "server/admin/job_views.h"
#include "server/funnel.h"

namespace redpoll::admin {
namespace {

using namespace std::chrono_literals;

// Waiting devices ask much more often than this, so a longer silence means that they have gone.
constexpr Duration kSilence = 1min;

std::string span_text(Duration span) {
  const int64_t seconds = std::max<int64_t>(1, std::chrono::ceil<std::chrono::seconds>(span).count());
  if (seconds < 120) return text(seconds, " s");
  if (seconds < 7200) return text((seconds + 30) / 60, " min");
  return seconds < 172'800 ? text((seconds + 1800) / 3600, " h") : text(seconds / 86'400, " days");
}

std::string in_brackets(const std::string& detail) { return detail.empty() ? "" : text(" (", detail, ")"); }

// A way for a task to end without an update that counts.
struct Mishap {
  std::string_view event;
  TaskState state;
  const char* reason;
  const char* what;
  const char* remedy;
};

constexpr std::array<Mishap, 8> kMishaps = {{
    {"misshapen", TaskState::kMisshapen, "updates_refused",
     "Updates are refused because they do not fit the model",
     "check that the app trains the model that it downloads"},
    {"not_finite", TaskState::kNotFinite, "updates_refused", "Updates are refused because training diverges",
     "lower local.learning_rate, or scale the devices' data"},
    {"out_of_range", TaskState::kOutOfRange, "updates_refused",
     "Updates are refused because their numbers are out of range",
     "lower local.learning_rate, or set local.max_gradient_norm"},
    {"declined_no_data", TaskState::kDeclined, "tasks_declined",
     "Devices decline their tasks for want of data",
     "they need more examples, or a smaller local.batch_size"},
    {"declined_memory", TaskState::kDeclined, "tasks_declined",
     "Devices decline their tasks for want of memory",
     "lower local.batch_size, or train fewer layers with trainable"},
    {"declined_unsupported", TaskState::kDeclined, "tasks_declined",
     "Devices decline their tasks because they cannot run them",
     "update the app, or keep old ones out with [devices.require]"},
    {"declined_failed", TaskState::kDeclined, "tasks_declined", "Tasks fail on the devices",
     "try the job on data like theirs with `redpoll simulate`"},
    {"expired", TaskState::kExpired, "tasks_expired", "Devices take tasks but do not report in time",
     "raise federation.deadline, or make tasks shorter with fewer local.epochs"},
}};

// The causes for a running job, from the most telling to the least.
class Examination {
 public:
  Examination(ServedJob& job, Time now)
      : job_(job),
        federation_(job.job().federation),
        state_(job.state()),
        now_(now),
        round_start_(round_of(job.store(), state_.version).value_or(RoundRecord()).closed),
        open_(state_.tasks[TaskState::kOpen]) {}

  Diagnosis result() {
    if (is_advancing()) return {"advancing", text("The job is advancing: round ", standing(), ".")};
    if (std::optional<Diagnosis> found = failing_tasks()) return *found;
    if (open_ > 0 &&
        (job_.free_places() == 0 || state_.round.updates + open_ >= federation_.updates_per_round))
      return stragglers();
    if (std::optional<Diagnosis> found = turned_away()) return *found;
    if (std::optional<Diagnosis> found = spent_devices()) return *found;
    return state_.round.updates + open_ == 0 ? no_devices() : too_few();
  }

 private:
  std::string standing() const {
    return text(state_.version + 1, " has ", state_.round.updates, " of ",
                so_many(federation_.updates_per_round, "update"));
  }

  const Complaint* in_this_round(std::string_view event) const {
    const auto found = job_.sightings().complaints().find(event);
    if (found == job_.sightings().complaints().end()) return nullptr;
    // The tick that closed the last round may also have expired some of its tasks.
    return state_.version == 0 || found->second.time > round_start_ ? &found->second : nullptr;
  }

  int64_t count_of(std::string_view event) const {
    int64_t total = 0;
    for (const FunnelCount& row : job_.store().counts()) total += row.event == event ? row.count : 0;
    return total;
  }

  // One round shows no pace, and a round that closes at its deadline is no sign of health.
  bool is_advancing() const {
    if (state_.version == 0) return false;
    const std::optional<RoundRecord> last = round_of(job_.store(), state_.version);
    if (!last || last->tally.updates < federation_.updates_per_round) return false;
    const Duration typical = state_.version < 2 ? Duration(0) : typical_round(job_).value_or(Duration(0));
    const bool is_busy = open_ > 0 || now_ - state_.last_progress < kSilence;
    return is_busy && now_ - round_start_ < std::max<Duration>(2 * typical, 2s);
  }

  // A few tasks fail in any healthy fleet. They are the cause if nothing is left to wait for, if they
  // outnumber the updates, or if no update has come for a whole deadline.
  std::optional<Diagnosis> failing_tasks() const {
    const Mishap* worst = nullptr;
    const Complaint* example = nullptr;
    for (const Mishap& mishap : kMishaps) {
      const Complaint* complaint = in_this_round(mishap.event);
      if (complaint == nullptr || (example != nullptr && complaint->time < example->time)) continue;
      const bool is_common = state_.tasks[mishap.state] > std::max(state_.tasks[TaskState::kAccepted], open_);
      if (open_ > 0 && !is_common && now_ - state_.last_progress < federation_.deadline) continue;
      worst = &mishap;
      example = complaint;
    }
    if (worst == nullptr) return std::nullopt;
    const bool is_foreign = worst->state == TaskState::kDeclined && !example->detail.empty();
    const std::string latest =
        text(count_of(worst->event), " so far, the last on ", quote(example->device),
             example->detail.empty() ? "" : ": ", is_foreign ? quote(example->detail) : example->detail);
    return Diagnosis{worst->reason, text(worst->what, " (", latest, "); ", worst->remedy, ".")};
  }

  Diagnosis stragglers() const {
    Time first_deadline = now_ + federation_.deadline;
    for (const TaskRow& task : job_.store().open_tasks(Time::max())) {
      if (task.kind == TaskKind::kTrain) first_deadline = std::min(first_deadline, task.deadline);
    }
    const bool could_over_select = !federation_.is_async() && state_.round.updates > 0 &&
                                   federation_.concurrency <= federation_.updates_per_round;
    return {
        "waiting_for_updates",
        text("Round ", standing(), " and waits for ", so_many(open_, "device"),
             " still at work; a silent one loses its place in ", span_text(first_deadline - now_),
             could_over_select ? ", and federation.concurrency above updates_per_round would avoid such waits"
                               : "",
             ".")};
  }

  // A stray device that is turned away is no cause while others are heard and take tasks.
  std::optional<Diagnosis> turned_away() const {
    const auto lately = [&](std::string_view event) {
      const Complaint* complaint = in_this_round(event);
      const bool is_old =
          complaint != nullptr && complaint->time + kSilence < job_.sightings().last_check_in();
      return is_old || (complaint != nullptr && complaint->time < state_.last_progress) ? nullptr : complaint;
    };
    if (const Complaint* complaint = lately(funnel::kIneligible)) {
      return Diagnosis{
          "ineligible",
          text(state_.tasks.total() == 0
                   ? "Every device that has checked in is ineligible"
                   : text("Round ", standing(), ", and the other devices that check in are ineligible"),
               in_brackets(complaint->detail), "; it needs devices that meet [devices.require].")};
    }
    if (const Complaint* complaint = lately(funnel::kUnauthorized)) {
      return Diagnosis{"unauthorized",
                       text("Devices are turned away as unauthorized", in_brackets(complaint->detail),
                            "; check that they have this job's token",
                            job_.jwt_verifier() ? " or a JWT that it accepts." : ".")};
    }
    if (const Complaint* complaint = lately(funnel::kMalformed)) {
      return Diagnosis{"malformed",
                       text("Devices send requests that cannot be read", in_brackets(complaint->detail),
                            "; check the app against docs/protocol.md.")};
    }
    if (const Complaint* complaint = lately(funnel::kRevoked)) {
      return Diagnosis{
          "revoked", text("Round ", standing(), ", and devices that ask, such as ", quote(complaint->device),
                          ", are revoked; it needs others, or `redpoll job reinstate`.")};
    }
    return std::nullopt;
  }

  std::optional<Diagnosis> spent_devices() const {
    if (!federation_.device_reuse && count_of(funnel::kUsed) > 0) {
      return Diagnosis{
          "devices_used_up",
          text("Round ", standing(), ", and the devices that ask have all had their one turn; it needs ",
               "new devices, as federation.device_reuse is false.")};
    }
    if (const std::optional<PrivacyPlan>& privacy = job_.privacy();
        privacy && state_.version > 0 &&
        (count_of(funnel::kUsed) > 0 ||
         (privacy->limits.separation > 1 && count_of(funnel::kTookPart) > 0))) {
      return Diagnosis{"privacy_limits",
                       text("Round ", standing(), ", and privacy lets a device into at most ",
                            so_many(privacy->limits.most, "round"), ", ", privacy->limits.separation,
                            " apart; it needs more devices.")};
    }
    if (now_ < state_.last_progress + federation_.min_gap && count_of(funnel::kTooSoon) > 0) {
      return Diagnosis{
          "devices_resting",
          text("Round ", standing(), ", and the devices that ask must rest for federation.min_gap, up to ",
               span_text(state_.last_progress + federation_.min_gap - now_),
               " more; other devices would fill it sooner.")};
    }
    return std::nullopt;
  }

  Diagnosis no_devices() const {
    if (count_of(funnel::kCheckIn) == 0) {
      const int64_t enrolled = job_.store().enrolled_devices();
      if (enrolled > 0) {
        return {"no_devices",
                text("No device has asked for a task yet, though ", enrolled,
                     enrolled == 1 ? " has" : " have", " enrolled; check that the app goes on to check in.")};
      }
      return {"no_devices",
              text("No device has checked in yet; give devices this server's address, the job's name",
                   job_.job().serving.access == "open" ? ", and some data." : " and its token.")};
    }
    const std::optional<Time> last = job_.sightings().last_check_in();
    if (last && now_ - *last < kSilence && *last >= round_start_) return too_few();
    return {"no_devices", text("No device has checked in ",
                               last ? "for " + span_text(now_ - *last) : "since the server started",
                               "; round ", state_.version + 1, " begins when they come back.")};
  }

  Diagnosis too_few() const {
    const int64_t missing = federation_.updates_per_round - state_.round.updates - open_;
    const std::string start = text("Round ", standing(), open_ > 0 ? text(" and ", open_, " on the way") : "",
                                   ", so it needs ", so_many(missing, "more device"));
    if (state_.round.updates < federation_.min_updates) {
      return {"too_few_devices",
              text(start, "; it cannot close with fewer than ", so_many(federation_.min_updates, "update"),
                   " (federation.min_updates).")};
    }
    const Time closes = state_.last_progress + (open_ > 0 ? 2 : 1) * federation_.deadline;
    return {"too_few_devices",
            text(start, " or a lower federation.updates_per_round; failing that, it closes in ",
                 span_text(closes - now_), " with what it has.")};
  }

  ServedJob& job_;
  const FederationSettings& federation_;
  JobState state_;
  Time now_;
  Time round_start_;
  int64_t open_;
};

}  // namespace

Diagnosis examine(ServedJob& job, Time now) { return Examination(job, now).result(); }

}  // namespace redpoll::admin
