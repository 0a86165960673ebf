// What the machine does next, and what each reply changes.
#include "device/runner/machine.h"

#include <algorithm>
#include <new>

namespace redpoll::sdk {
namespace {

using namespace std::chrono_literals;

constexpr int64_t kMaxAttemptsForChanges = 3;
constexpr Milliseconds kMinWait = 10ms;  // whatever a server says
constexpr Milliseconds kMaxWait = 24h;
constexpr Milliseconds kFirstBackOff = 200ms;
constexpr Milliseconds kMaxBackOff = 60s;
constexpr Milliseconds kConditionsPoll = 1s;
constexpr Milliseconds kJobPoll = 1s;
constexpr Milliseconds kOnStopTimeout = 2s;
// A captive portal or a proxy's error page may pass, and a wrong URL does not.
constexpr int64_t kMaxMalformedReplies = 6;
// The task's deadline frees its client slot too, so declining is not worth delaying the app's error for long.
constexpr int64_t kMaxDeclineAttempts = 5;

bool means_unavailable(int status) { return status == 408 || status == 429 || status >= 500; }

}  // namespace

Runner::Machine::Machine(RunnerOptions options, Host host)
    : abort(options.abort),
      options_(std::move(options)),
      host_(std::move(host)),
      records_(host_.storage, [this](const Error& error) { warn(error); }),
      client_((kHasFlareClient && options_.protocol == Protocol::kFlare
                   ? make_flare_client
                   : make_redpoll_client)(options_, identity_)),
      download_(records_, key_prefix()) {}

Action Runner::Machine::next() {
  outcome.retry_after = 0ms;
  while (outcome.ending == Ending::kNotYet && !request_ && !is_work_due_) {
    const bool is_sent_on_stop = step_ == Step::kSend && outbox_->is_sent_on_stop;
    if (!is_sent_on_stop && abort.triggered()) {
      step_towards_stop();
    } else if (const std::optional<Milliseconds> wait = is_sent_on_stop ? std::nullopt : time_to_wait()) {
      return {.kind = Action::kWait, .wait = *wait};
    } else if (needs_token()) {
      is_work_due_ = true;
    } else if (step_ == Step::kWork) {
      is_work_due_ = !task_.is_model_only;
      if (!is_work_due_) take_model();
    } else if (const Status prepared = prepare_request(); !prepared.ok()) {
      fail(prepared.error());
    }
  }
  if (request_) return {Action::kRequest, &*request_};
  if (!is_work_due_) return {};
  return {.kind = Action::kWork, .task = step_ == Step::kJoin ? kTokenWork : task_.name.c_str()};
}

Action Runner::Machine::next_once() {
  if (!tasks_before_) tasks_before_ = outcome.tasks;
  // After a stop it goes on to the end, which may need a request to give a task back.
  const Action action = outcome.tasks > *tasks_before_ && !abort.triggered() ? Action() : next();
  if (action.kind == Action::kRequest || action.kind == Action::kWork) return action;
  tasks_before_.reset();
  if (outcome.ending == Ending::kNotYet) outcome.retry_after = pause_left();
  return {};
}

// One step towards the end after a stop. A task that the server holds open for this device is given back
// first.
void Runner::Machine::step_towards_stop() {
  if (step_ == Step::kFetch || step_ == Step::kWork) {
    decline("interrupted", {ErrorKind::kCancelled, "interrupted"});
  } else if (step_ == Step::kSend && !outbox_->is_result) {
    outbox_->is_sent_on_stop = true;
  } else if (step_ == Step::kAsk && std::exchange(may_hold_task_, false) && prepare_request().ok()) {
    // The reply to a check-in was lost. Another gives the same task, whose number is needed to decline it.
    request_->timeout = kOnStopTimeout;
  } else {
    end(Ending::kStopped, "stopped");
  }
}

Milliseconds Runner::Machine::pause_left() {
  const Milliseconds now = clock().now();
  paused_at_ = std::min(paused_at_, now);  // the clock may have been set back
  return std::max(0ms, paused_at_ + pause_ - now);
}

std::optional<Milliseconds> Runner::Machine::time_to_wait() {
  if (const Milliseconds left = pause_left(); left > 0ms) return left;
  if (host_.may_train && !host_.may_train()) {
    pause(kConditionsPoll, "conditions");
    return kConditionsPoll;
  }
  // After a long pause, the server may well have another task in place of this one.
  const bool has_task = step_ == Step::kFetch || step_ == Step::kWork;
  if (has_task && pause_ > 0ms && deadline_ && clock().now() > *deadline_) step_ = Step::kAsk;
  pause_ = 0ms;
  return std::nullopt;
}

Status Runner::Machine::prepare_request() {
  if (step_ == Step::kSend && !count_turn()) return {};
  if (step_ == Step::kSend) RP_TRY(release_outbox());
  has_fresh_token_ = false;
  if (step_ == Step::kJoin) outgoing_ = client_->join_request();
  if (step_ == Step::kAsk) outgoing_ = client_->task_request(last_, kept_.held());
  const Outgoing& outgoing = step_ == Step::kSend ? uploader_.request(outbox_->outgoing) : outgoing_;
  Request request =
      step_ == Step::kFetch
          ? (is_fetching_base_ ? base_request() : download_.request())
          : Request{.method = outgoing.method,
                    .path = outgoing.path,
                    .headers = {{"Content-Type", outgoing.content_type}},
                    .body = outgoing.body,
                    .max_reply_bytes = step_ == Step::kAsk ? client_->max_task_bytes() : kMaxReplyBytes};
  if (step_ == Step::kSend && outbox_->is_sent_on_stop) request.timeout = kOnStopTimeout;
  // They are for the server alone.
  for (auto& header : request.origin.empty() ? client_->credentials(step_ == Step::kJoin) : Headers())
    request.headers.push_back(std::move(header));
  request_ = std::move(request);
  return {};
}

void Runner::Machine::deliver(Response& response) {
  if (!request_) return;
  const bool is_sent_on_stop = request_->timeout > 0ms;
  request_.reset();
  try {
    handle_response(response, is_sent_on_stop);
  } catch (const std::bad_alloc&) {
    step_ == Step::kFetch ? decline("memory", out_of_memory()) : fail(out_of_memory());
  }
}

void Runner::Machine::handle_response(Response& response, bool is_sent_on_stop) {
  Verdict verdict = classify(response);
  // Changes are only a short cut. Whatever keeps them away, the whole weights may still come.
  if (is_fetching_changes() && verdict.kind != Verdict::kTask && verdict.kind != Verdict::kUnauthorized &&
      (verdict.kind != Verdict::kUnavailable || attempts_ >= kMaxAttemptsForChanges))
    verdict = fetch_whole_weights(verdict.message);
  const bool is_inconclusive = verdict.kind == Verdict::kUnavailable || verdict.kind == Verdict::kMalformed ||
                               verdict.kind == Verdict::kWait;
  if (verdict.kind != Verdict::kUnavailable) unavailable_since_.reset();
  if (verdict.kind != Verdict::kNoJob && !is_inconclusive) job_missing_since_.reset();
  if (step_ == Step::kAsk && is_sent_on_stop && verdict.kind != Verdict::kTask) return;
  if (step_ == Step::kAsk && !is_sent_on_stop && !response.is_unsent) {
    // FLARE's protocol has no way to give a task back.
    may_hold_task_ = verdict.kind == Verdict::kUnavailable && options_.protocol == Protocol::kRedpoll &&
                     !options_.only_fetches;
  }
  if (step_ != Step::kSend) return handle_verdict(verdict);
  if (outbox_->is_result && follow_upload(response, verdict)) return;

  if (!outbox_->is_repeatable && response.is_unsent) store_outbox();
  const bool is_last_try =
      !outbox_->is_repeatable
          ? !response.is_unsent
          : outbox_->is_sent_on_stop || (!outbox_->is_result && attempts_ + 1 >= kMaxDeclineAttempts);
  const bool is_answered = !is_inconclusive && verdict.kind != Verdict::kUnauthorized &&
                           verdict.kind != Verdict::kIdTaken && verdict.kind != Verdict::kFatal;
  if (is_answered || is_last_try) return close_task(verdict);
  handle_verdict(verdict);
}

Verdict Runner::Machine::classify(Response& response) {
  const bool has_file = step_ == Step::kFetch && (response.status == 200 || response.status == 206);
  // What another host says is never taken for the server's word.
  if (step_ == Step::kFetch && is_fetching_base_ && (has_file || !task_.base->url.empty()))
    return take_base(response);
  if (has_file) return take_download(response);
  if (response.failure || response.status == 0 || means_unavailable(response.status)) {
    const Error failure = response.failure.value_or(
        Error{ErrorKind::kIo, response.status == 0 ? "the server gave no reply"
                                                   : text("the server answered HTTP ", response.status)});
    const bool may_pass =
        response.status != 0 || failure.kind == ErrorKind::kIo || failure.kind == ErrorKind::kCancelled;
    const int64_t seconds = number_in_header(response.headers, "retry-after", "").value_or(0);
    return {.kind = may_pass ? Verdict::kUnavailable : Verdict::kFatal,
            .message = failure.message,
            .wait = std::chrono::seconds(std::clamp<int64_t>(seconds, 0, 86'400))};
  }
  if (step_ == Step::kJoin) return client_->read_join(response);
  Assignment unasked;
  Verdict verdict = step_ == Step::kSend
                        ? client_->read_receipt(response)
                        : client_->read_task(response, step_ == Step::kAsk ? task_ : unasked);
  if (verdict.kind != Verdict::kFatal) return verdict;
  // Only 403 bars the device itself. Any other refusal of what it sent is about that one result.
  if (step_ == Step::kSend && response.status != 403) verdict.kind = Verdict::kRefused;
  if (step_ != Step::kSend) verdict.message = "the server refused this device: " + verdict.message;
  return verdict;
}

void Runner::Machine::handle_verdict(const Verdict& verdict) {
  // An offer alone is no progress: its files may be refused again and again.
  if (verdict.kind == Verdict::kWait) attempts_ = malformed_replies_ = joins_ = 0;
  if (verdict.kind == Verdict::kTask && step_ != Step::kAsk) attempts_ = joins_ = 0;
  switch (verdict.kind) {
    case Verdict::kJoined:
      if (std::exchange(identity_.enrolled_in, options_.job) != options_.job)
        records_.tolerate(save_identity(records_, identity_));
      log(Severity::kInfo, text("joined the job ", quote(options_.job), " as ", quote(identity_.device)));
      step_ = outbox_ ? Step::kSend : Step::kAsk;
      // The name now means a later job, and the earlier one would refuse an expired credential for ever.
      if (outbox_ && outbox_->outgoing.path.find(verdict.reason) == std::string::npos)
        close_task({Verdict::kTaskGone});
      return;
    case Verdict::kTask:
      if (step_ == Step::kAsk) begin_task();
      return;
    case Verdict::kWait: {
      if (verdict.reason != outcome.reason)
        log(Severity::kInfo, text("waiting: ", quote(verdict.reason),
                                  verdict.message.empty() ? "" : ": " + quote(verdict.message)));
      const Milliseconds wait =
          std::min(verdict.wait, options_.longest_wait > 0ms ? options_.longest_wait : kMaxWait);
      const auto extra = static_cast<int64_t>(jitter_.uniform() * static_cast<double>(wait.count()) / 10);
      return pause(wait + Milliseconds(extra), verdict.reason);
    }
    case Verdict::kFinished:
      return options_.only_fetches ? end_fetch(verdict.reason) : end(Ending::kFinished, verdict.reason);
    case Verdict::kUnauthorized: return handle_refused_token(verdict);
    case Verdict::kIdTaken:
      return fail(
          invalid("another device has enrolled as ", quote(identity_.device),
                  ", or this one has lost its state; restore that state, give another device its own id, "
                  "or have the operator run `redpoll job reinstate` for this id"));
    case Verdict::kFatal: return fail(invalid(verdict.message));
    case Verdict::kCannotFetch: return decline(verdict.reason, invalid(verdict.message));
    default: return schedule_retry(verdict);
  }
}

void Runner::Machine::schedule_retry(const Verdict& verdict) {
  if (gives_up_model(verdict)) {
    const ErrorKind kind = verdict.kind == Verdict::kNoJob ? ErrorKind::kNotFound : ErrorKind::kInvalid;
    return abandon_model({verdict.kind == Verdict::kUnavailable ? ErrorKind::kIo : kind, verdict.message});
  }
  const Milliseconds now = clock().now();
  const auto has_lasted = [now](std::optional<Milliseconds>& since, Milliseconds limit) {
    since = std::min(since.value_or(now), now);
    return limit > 0ms && now - *since >= limit;
  };
  const bool is_gone = verdict.kind == Verdict::kNoJob || verdict.kind == Verdict::kTaskGone;
  if (is_gone && step_ != Step::kJoin) step_ = client_->always_joins() ? Step::kJoin : Step::kAsk;
  if (verdict.kind == Verdict::kNoJob) {
    const Error missing{ErrorKind::kNotFound, text("the server has no job ", quote(options_.job))};
    if (!job_missing_since_) warn(missing);
    if (has_lasted(job_missing_since_, options_.job_timeout)) return fail(missing);
    return pause(kJobPoll + back_off(1), "no_job");
  }
  if (abort.triggered()) return;
  const Error error{verdict.kind == Verdict::kUnavailable ? ErrorKind::kIo : ErrorKind::kInvalid,
                    verdict.message};
  if (verdict.kind == Verdict::kUnavailable && has_lasted(unavailable_since_, options_.server_timeout))
    return fail(error);
  if (verdict.kind == Verdict::kMalformed && ++malformed_replies_ >= kMaxMalformedReplies) {
    malformed_replies_ = 0;
    return step_ == Step::kFetch ? decline("failed", error) : fail(error);
  }
  warn(error);
  pause(std::max(verdict.wait, back_off(++attempts_)),
        verdict.kind == Verdict::kUnavailable ? "offline" : "retry");
}

// Exponential back-off with jitter: it doubles, and is drawn from its upper half, so that devices which
// failed together come back apart.
Milliseconds Runner::Machine::back_off(int64_t attempts) {
  Milliseconds ceiling =
      std::min(kMaxBackOff, kFirstBackOff * (int64_t{1} << std::min<int64_t>(attempts - 1, 16)));
  if (options_.longest_wait > 0ms) ceiling = std::min(ceiling, options_.longest_wait);
  return Milliseconds(
      static_cast<int64_t>(static_cast<double>(ceiling.count()) * (1 + jitter_.uniform()) / 2));
}

void Runner::Machine::pause(Milliseconds span, std::string reason) {
  paused_at_ = clock().now();
  pause_ = std::max(span, kMinWait);
  outcome.reason = std::move(reason);
}

void Runner::Machine::end(Ending ending, std::string reason) {
  outcome.ending = ending;
  outcome.reason = std::move(reason);
  if (ending == Ending::kFinished) {
    programs_.forget();
    kept_.forget();
  }
  loaded_ = {};
  base_.clear();
  bases_.reset();
  task_ = {};
}

void Runner::Machine::fail(Error error) {
  log(Severity::kError, error.message);
  outcome.error = std::move(error);
  end(Ending::kFailed, "failed");
}

void Runner::Machine::warn(const Error& error) {
  log(Severity::kWarning, error.message);
  outcome.error = error;
}

void Runner::Machine::log(Severity severity, std::string_view message) const {
  if (host_.log) host_.log(severity, message);
}

}  // namespace redpoll::sdk
