// Why a job is not advancing, and what would help.
#include <algorithm>

#include "host/job/access_keys.h"
#include "services/server/api/admin/job_views.h"
#include "services/server/core/funnel.h"
#include "services/server/core/publication.h"
#include "services/server/core/signing.h"

namespace redpoll::admin {
namespace {

using namespace std::chrono_literals;

// Waiting devices ask much more often than this, so a longer silence means that they have gone.
constexpr Duration kSilence = 1min;

// Such as "1 round" or "3 rounds".
std::string count_with_noun(int64_t count, std::string_view noun) {
  return text(count, " ", noun, count == 1 ? "" : "s");
}

std::string span_text(Duration span) {
  const int64_t seconds = std::max<int64_t>(1, std::chrono::ceil<std::chrono::seconds>(span).count());
  if (seconds < 120) return text(seconds, " s");
  if (seconds < 7200) return text((seconds + 30) / 60, " min");
  return seconds < 172'800 ? text((seconds + 1800) / 3600, " h") : text(seconds / 86'400, " days");
}

std::string in_brackets(const std::string& detail) { return detail.empty() ? "" : text(" (", detail, ")"); }

// A way for a task to end without an update that counts. A device that declines a version because the server
// refused its update is not among them, since that refusal is the cause.
struct TaskFailure {
  std::string_view event;
  const char* reason;
  const char* what;
  const char* remedy;
};

constexpr const char* kAgainstDivergence = "lower local.learning_rate, or scale the devices' data";
constexpr const char* kSignAgain =
    "run `redpoll sign` with their key, and give its file to `redpoll job set --signature`";

constexpr TaskFailure kTaskFailures[] = {
    {"misshapen", "updates_refused", "Updates are refused because they do not fit the model",
     "check that the app trains the model that it downloads"},
    {"not_finite", "updates_refused", "Updates are refused because training diverges", kAgainstDivergence},
    {"out_of_range", "updates_refused", "Updates are refused because their numbers are out of range",
     "check what the app sends as its examples, counters and running variances"},
    {"outlier", "updates_refused",
     "Updates are refused because they are far larger than those of recent rounds",
     "revoke a faulty device, lower local.learning_rate if training diverges, or set robustness.outliers to "
     "\"accept\""},
    {"declined_diverged", "tasks_declined", "Training diverges on the devices", kAgainstDivergence},
    {"declined_out_of_range", "tasks_declined",
     "Devices decline their tasks because their updates do not fit the masked sum",
     "submit the job again with a masking.range, or with compression a compression.range, that suits the "
     "changes in the devices' logs"},
    {"declined_no_change", "tasks_declined", "FLARE clients send results of all zeros, which do not count",
     "FLARE's stock iOS app trains for no epochs, and needs the patch in docs/from-flare.md"},
    {"declined_no_data", "tasks_declined", "Devices decline their tasks for want of data",
     "they need more examples, or a smaller local.batch_size"},
    {"declined_memory", "tasks_declined", "Devices decline their tasks for want of memory",
     "lower local.batch_size, or train fewer layers with trainable"},
    {"declined_disk", "tasks_declined", "Devices decline their tasks for want of room for the model's base",
     "store its frozen weights in fewer bits, bundle the base with the app, or raise the app's base_budget"},
    {"declined_unsupported", "tasks_declined", "Devices decline their tasks because they cannot run them",
     "update the app, or keep old ones out with [devices.require]"},
    {"declined_privacy_limit", "tasks_declined",
     "Devices decline their tasks because their own count of turns or of epsilon allows no more",
     "find more devices, or submit the job again with a lower privacy.epsilon"},
    {"declined_too_large", "tasks_declined",
     "Updates are larger than the limit that a proxy, or --max-body, sets on a request's body",
     "raise that limit, which in nginx is client_max_body_size"},
    {"declined_cut_off", "tasks_declined", "Devices give their uploads up, as those never arrive whole",
     "check their network and any proxy's limit on a request's body, or make updates smaller with "
     "[compression]"},
    {"declined_unsigned", "tasks_declined", "Devices decline their tasks because the job is not signed",
     kSignAgain},
    {"declined_expired_signature", "tasks_declined",
     "Devices decline their tasks because the job's signature has expired", kSignAgain},
    {"declined_foreign_signature", "tasks_declined",
     "Devices decline their tasks because the job is signed by no key that their app pins", kSignAgain},
    {"declined_altered", "tasks_declined",
     "Devices decline their tasks because those are not as they were signed",
     "sign the job again if the server has been upgraded, or else look for what changes it on the way"},
    {"no_room", "storage", "The server has no room for the updates that come in parts",
     "free some of its disk, or raise --max-spool"},
    {"declined_failed", "tasks_declined", "Tasks fail on the devices",
     "try the job on data like theirs with `redpoll simulate`"},
    {"expired", "tasks_expired", "Devices take tasks but do not report in time",
     "raise federation.deadline, or make tasks shorter with fewer local.epochs"},
};

// The ways in which a device is turned away before it gets a task.
constexpr std::string_view kRejections[] = {
    funnel::kIneligible,    funnel::kUnauthorized,  funnel::kMalformed,
    funnel::kRevoked,       funnel::kOriginRefused, funnel::kUnknownKey,
    funnel::kEnrolmentRate, funnel::kEnrolmentFull, funnel::kTooManyDevices};

constexpr std::pair<std::string_view, const char*> kEnrolmentLimits[] = {
    {funnel::kEnrolmentRate, "devices.enrolment_rate, or name a proxy with --trusted-proxy"},
    {funnel::kEnrolmentFull, "devices.max_enrolled, or lower devices.forget_after"},
    {funnel::kTooManyDevices, "devices.max_per_user"}};

std::string ways_in(const ServedJob& job) {
  if (!takes_jwts(job.job().serving)) return "this job's token";
  return job.record().token_hash.empty() ? "a JWT that this job accepts"
                                         : "this job's token or a JWT that it accepts";
}

// Of several possible causes, the one that the most devices have met most lately.
struct Likeliest {
  double weight = 0;
  std::optional<Diagnosis> diagnosis;

  void consider(double its_weight, Diagnosis candidate) {
    if (its_weight > weight) *this = {its_weight, std::move(candidate)};
  }
};

// What a running job waits for, told from what its devices have lately done. Its server, storage and unmasker
// are in order. Causes are tried from the most telling to the least.
class WaitAnalysis {
 public:
  WaitAnalysis(ServedJob& job, Time now)
      : job_(job),
        federation_(job.job().federation),
        state_(job.state()),
        now_(now),
        round_start_(job.store().round(state_.version).value_or(RoundRecord()).closed),
        open_(state_.tasks[TaskState::kOpen]) {}

  Diagnosis result() {
    if (is_advancing())
      return {"advancing", text("The job is advancing: round ", round_progress(), ".", recent_outliers())};
    const bool has_enough_at_work =
        open_ > 0 &&
        (job_.free_slots() == 0 || state_.round.updates + open_ >= federation_.updates_per_round);
    Likeliest cause;
    consider_failing_tasks(cause);
    if (!has_enough_at_work) consider_rejections(cause);
    if (cause.diagnosis) return *cause.diagnosis;
    if (has_enough_at_work) return stragglers();
    if (std::optional<Diagnosis> found = spent_devices()) return *found;
    return state_.round.updates + open_ == 0 ? no_devices() : too_few();
  }

 private:
  std::string round_progress() const {
    return text(job_.closed_rounds() + 1, " has ", state_.round.updates, " of ",
                count_with_noun(federation_.updates_per_round, "update"));
  }

  const Complaint& latest(std::string_view event) const {
    return job_.activity().complaints().find(event)->second;
  }

  // In the open round, and no longer ago than `span`.
  Prevalence prevalence(std::string_view event, Duration span) const {
    // The tick that closed the last round may also have expired some of its tasks.
    const Time round_began = state_.version == 0 ? Time(0) : round_start_ + 1ms;
    return job_.activity().prevalence(event, std::max(round_began, now_ - span), now_);
  }

  // Whether so many devices are as many as take part, or would fill the round.
  bool are_many(int64_t devices) const {
    const int64_t taking_part = state_.round.updates + open_;
    return devices >=
           std::min({taking_part, federation_.updates_per_round - taking_part, DeviceActivity::kMaxDevices});
  }

  // A job advances in spite of an outlier, but its operator should know whose that was.
  std::string recent_outliers() const {
    const Time since = job_.store().round(state_.version - 1).value_or(RoundRecord()).closed;
    for (const auto& [event, what] : {std::pair{kSpoiledRound, "No update of the last round counted"},
                                      {name_of(TaskState::kOutlier), "An update was refused as an outlier"},
                                      {kWeightLimited, "An update's weight was limited"}}) {
      if (job_.activity().prevalence(event, since + 1ms, now_).devices == 0) continue;
      const Complaint& complaint = latest(event);
      return text(" ", what, " (", complaint.device.empty() ? "" : text("on ", quote(complaint.device), ": "),
                  complaint.detail, ").");
    }
    return "";
  }

  int64_t count_of(std::string_view event) const {
    int64_t total = 0;
    for (const FunnelCount& row : job_.store().counts()) total += row.event == event ? row.count : 0;
    return total;
  }

  // One round shows no pace, and a round that closes at its deadline is no sign of health.
  bool is_advancing() const {
    if (state_.version == 0) return false;
    const std::optional<RoundRecord> last = job_.store().round(state_.version);
    if (!last || last->tally.updates < federation_.updates_per_round) return false;
    const Duration typical = state_.version < 2 ? Duration(0) : typical_round(job_).value_or(Duration(0));
    const bool is_busy = open_ > 0 || now_ - state_.last_progress < kSilence;
    return is_busy && now_ - round_start_ < std::max<Duration>(2 * typical, 2s);
  }

  std::string remedy_for(const TaskFailure& failure) const {
    // A proxy's refusal never reaches the server, and neither FLARE's stock clients nor early releases tell.
    constexpr int64_t kUsualProxyLimit = 1 << 20;
    if (failure.event == "expired" &&
        job_.store().weights_file(state_.version, false).value_or(WeightsFile()).size > kUsualProxyLimit) {
      return text(failure.remedy, "; for apps that cannot send an update in parts, also check any proxy's ",
                  "limit on a request's body, which in nginx is client_max_body_size");
    }
    const std::string& strategy = job_.job().local.strategy;
    if (failure.event != "declined_unsupported" || strategy.empty()) return failure.remedy;
    return text("the job needs Python devices with `strategy=` set to its strategy ", quote(strategy));
  }

  // A few tasks fail in any healthy fleet. They are the cause if the round is short of so many devices, if
  // they outnumber those that take part, or if no update has come for a whole deadline.
  void consider_failing_tasks(Likeliest& cause) const {
    for (const TaskFailure& failure : kTaskFailures) {
      // A device that keeps failing does so at least once in two deadlines.
      // One whose update was refused sends no other for this version, and declines instead.
      const Duration lately = 2 * federation_.deadline + kSilence;
      const bool is_renewed = std::string_view(failure.reason) == "updates_refused" &&
                              prevalence("declined_refused", lately).devices > 0;
      const Prevalence found = prevalence(failure.event, is_renewed ? now_ : lately);
      if (found.devices == 0) continue;
      const bool is_common =
          open_ == 0 ? are_many(found.devices) : found.devices > state_.round.updates + open_;
      if (!is_common && now_ - state_.last_progress < federation_.deadline) continue;
      const Complaint& example = latest(failure.event);
      const bool is_foreign = failure.event.starts_with(funnel::kDeclinedFor) && !example.detail.empty();
      const std::string account =
          text(count_of(failure.event), " so far, the last on ", quote(example.device),
               example.detail.empty() ? "" : ": ", is_foreign ? quote(example.detail) : example.detail);
      cause.consider(found.weight,
                     {failure.reason, text(failure.what, " (", account, "); ", remedy_for(failure), ".")});
    }
  }

  // A stray request that is turned away is no cause while others are heard and take tasks.
  void consider_rejections(Likeliest& cause) const {
    for (const std::string_view event : kRejections) {
      const Prevalence found = prevalence(event, std::max(federation_.deadline, kSilence));
      // A page is turned away before it says which device it is, so those cannot be counted.
      const bool may_be_many =
          (event == funnel::kOriginRefused || event == funnel::kUnknownKey) && found.is_repeated;
      if (found.devices == 0 || !(may_be_many || are_many(found.devices))) continue;
      const Complaint& example = latest(event);
      const bool is_stray = found.devices == 1 && !found.is_repeated;
      const Time outdated_by = example.time + (is_stray ? 0s : kSilence);
      if (example.time < state_.last_progress || outdated_by < job_.activity().last_check_in()) continue;
      // One stray request says less than one task that has failed.
      cause.consider(is_stray && example.device.empty() ? found.weight / 2 : found.weight,
                     {std::string(event), rejection_text(event, example)});
    }
  }

  std::string rejection_text(std::string_view event, const Complaint& example) const {
    if (event == funnel::kIneligible) {
      return text(state_.tasks.total() == 0 ? "Every device that has checked in is ineligible"
                                            : text("Round ", round_progress(),
                                                   ", and the other devices that check in are ineligible"),
                  in_brackets(example.detail), "; it needs devices that meet [devices.require].");
    }
    if (event == funnel::kUnauthorized) {
      return text("Devices are turned away as unauthorized", in_brackets(example.detail),
                  "; check that they have ", ways_in(job_), ".");
    }
    if (event == funnel::kUnknownKey) {
      const Tree keys = job_.keys().view();
      return text("Devices wait because their JWTs are signed by a key that the server does not have yet",
                  in_brackets(std::string(keys.optional_string("trouble"))), "; check devices.jwks.");
    }
    for (const auto& [limit, key] : kEnrolmentLimits) {
      if (event == limit)
        return text("Devices cannot enrol", in_brackets(example.detail), "; raise ", key, ".");
    }
    if (event == funnel::kMalformed) {
      return text("Devices send requests that cannot be read", in_brackets(example.detail),
                  "; check the app against docs/protocol.md.");
    }
    if (event == funnel::kOriginRefused) {
      return text("Web pages from the origin ", quote(example.detail),
                  " are turned away; if that origin is yours, serve the job with it in devices.origins.");
    }
    return text("Round ", round_progress(), ", and devices that ask, such as ", quote(example.device),
                ", are revoked; it needs others, or `redpoll job reinstate`.");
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
        text("Round ", round_progress(), " and waits for ", count_with_noun(open_, "device"),
             " still at work; a silent one loses its client slot in ", span_text(first_deadline - now_),
             could_over_select ? ", and federation.concurrency above updates_per_round would avoid such waits"
                               : "",
             ".")};
  }

  std::optional<Diagnosis> spent_devices() const {
    if (!federation_.device_reuse && count_of(funnel::kUsed) > 0) {
      return Diagnosis{
          "devices_used_up",
          text("Round ", round_progress(), ", and the devices that ask have all taken part once; it needs ",
               "new devices, as federation.device_reuse is false.")};
    }
    if (const std::optional<PrivacyPlan>& privacy = job_.privacy();
        privacy && state_.version > 0 &&
        (count_of(funnel::kUsed) > 0 || (privacy->limits.separation > 1 && count_of(funnel::kTookPart) > 0 &&
                                         now_ - kSilence < job_.activity().last_check_in()))) {
      return Diagnosis{"privacy_limits",
                       text("Round ", round_progress(), ", and privacy lets a device into at most ",
                            count_with_noun(privacy->limits.max_rounds, "round"), ", ",
                            privacy->limits.separation, " apart; it needs more devices.")};
    }
    if (now_ < state_.last_progress + federation_.min_gap && count_of(funnel::kTooSoon) > 0) {
      return Diagnosis{"devices_resting",
                       text("Round ", round_progress(),
                            ", and the devices that ask must rest for federation.min_gap, up to ",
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
                   job_.job().serving.access == DeviceAccess::kOpen ? ", and some data."
                   : takes_jwts(job_.job().serving)                 ? " and a JWT."
                                                                    : " and its token.")};
    }
    const std::optional<Time> last = job_.activity().last_check_in();
    if (last && now_ - *last < kSilence && *last >= round_start_) return too_few();
    return {"no_devices", text("No device has checked in ",
                               last ? "for " + span_text(now_ - *last) : "since the server started",
                               "; round ", job_.closed_rounds() + 1, " begins when they come back.")};
  }

  Diagnosis too_few() const {
    const int64_t missing = federation_.updates_per_round - state_.round.updates - open_;
    const std::string start =
        text("Round ", round_progress(), open_ > 0 ? text(" and ", open_, " on the way") : "",
             ", so it needs ", count_with_noun(missing, "more device"));
    if (state_.round.updates < federation_.min_updates) {
      return {"too_few_devices",
              text(start, "; it cannot close with fewer than ",
                   count_with_noun(federation_.min_updates, "update"), " (federation.min_updates).")};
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

std::optional<Diagnosis> diagnose_step(ServedJob& job, const Jobs& jobs, Time now) {
  const JobState state = job.state();
  const std::string name = quote(job.job().strategy.name);
  if (!state.failure.empty()) {
    const char* remedy = job.has_strategy_step()
                             ? "The server's log has any traceback. Mend the strategy and "
                               "start `redpoll.serve` again; then "
                             : "Once that is mended, ";
    return Diagnosis{"step_failed",
                     text("The job is paused, as its step failed in ", state.failure, ". ", remedy,
                          "`redpoll job resume` closes the same round, of which nothing is lost.")};
  }
  // Another replica may have it.
  if (job.has_strategy_step() && !job.strategy().hook && (state.is_sealed || !jobs.is_shared())) {
    return Diagnosis{"no_strategy",
                     text("Round ", job.closed_rounds() + 1, " needs the strategy ", name,
                          " to close it, which this server lacks; nothing is lost, and the job "
                          "goes on once `redpoll.serve` is given it with that strategy.")};
  }
  if (!job.is_ready_for_strategy()) return std::nullopt;
  const Duration lasted = now - job.store().sealed_at();
  return Diagnosis{lasted < 2s ? "advancing" : "aggregating",
                   text("Round ", job.closed_rounds() + 1, " has waited ", span_text(lasted),
                        " for `aggregate` of the strategy ", name, "; no deadline passes meanwhile.")};
}

std::string how_it_finished(ServedJob& job) {
  const int64_t closed = job.closed_rounds();
  const std::string rounds = count_with_noun(closed, "round");
  if (closed >= job.job().federation.rounds) return text("The job has finished its ", rounds, ".");
  return closed == job.planned_rounds()
             ? text("The job finished after ", rounds, ", as one more would pass its privacy budget.")
             : text("The job reached its target, and finished after ", rounds, ".");
}

// A job publishes its final version unasked, which nobody has signed; and a signature expires.
std::string note_on_unsigned_model(ServedJob& job, Time now) {
  const Result<Publication> publication = publication_of(job.store());
  const std::optional<int64_t> version = publication.ok() ? publication->version() : std::nullopt;
  if (!version || job.job().statistics.is_on || !lacks_signature(job, *version, now)) return "";
  return text(" Apps that pin its key do not take the published version ", *version,
              " until you sign that, with `redpoll job publish --sign-key`.");
}

}  // namespace

Diagnosis diagnose(ServedJob& job, const Jobs& jobs, Time now) {
  const JobState state = job.state();
  const int64_t closed = job.closed_rounds();
  const std::string rounds = count_with_noun(closed, "round");
  switch (state.phase) {
    case Phase::kFinished: return {"finished", how_it_finished(job) + note_on_unsigned_model(job, now)};
    case Phase::kCancelled: return {"cancelled", text("The job was cancelled after ", rounds, ".")};
    case Phase::kGaveUp:
      return {"gave_up",
              text("The job gave up after ", rounds, ", as no update was accepted for ",
                   duration_text(job.job().federation.give_up_after), " (federation.give_up_after).")};
    case Phase::kPaused:
    case Phase::kRunning: break;
  }
  if (const std::optional<Error>& trouble = jobs.storage_trouble()) {
    return {
        "storage",
        text("The server cannot store anything (", trouble->message, "), so devices are told to try later",
             jobs.trouble_may_pass() ? "; the job goes on by itself once the disk has room." : ".")};
  }
  if (job.is_stopped_by_damage()) {
    return {"damaged",
            text("The job cannot go on, as its stored state is damaged (", job.damage().description(),
                 "); restore a backup, or download a sound version, cancel the job and submit a new one "
                 "that starts from it.")};
  }
  if (job.outages().is_short_of_memory()) {
    return {"memory",
            text("The server has run out of memory in round ", job.closed_rounds() + 1,
                 ", so devices are told to try later; nothing is lost, and the job goes on by itself "
                 "once the server has more.")};
  }
  if (std::optional<Diagnosis> found = diagnose_step(job, jobs, now)) return *found;
  if (const std::optional<Error>& trouble = job.outages().unmasker_trouble()) {
    return {"unmasker", text("Round ", job.closed_rounds() + 1, " waits for the unmasker (", trouble->message,
                             "); nothing is lost, and the job goes on by itself once that answers.")};
  }
  if (state.is_sealed)
    return {"advancing",
            text("The job is advancing: round ", job.closed_rounds() + 1, " is being unmasked.")};
  if (state.phase == Phase::kPaused)
    return {"paused", "The job is paused, so devices get no new tasks; `redpoll job resume` lets it go on."};
  return WaitAnalysis(job, now).result();
}

}  // namespace redpoll::admin
