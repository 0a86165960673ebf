// What the machine does next, and what each reply changes.
#include "device/runner/machine.h"

#include <algorithm>
#include <new>

namespace redpoll::sdk {
namespace {

using namespace std::chrono_literals;

constexpr Milliseconds kShortestWait = 10ms;  // whatever a server says
constexpr Milliseconds kLongestWait = 24h;
constexpr Milliseconds kFirstBackOff = 200ms;
constexpr Milliseconds kLongestBackOff = 60s;
constexpr Milliseconds kConditionsPoll = 1s;
constexpr Milliseconds kJobPoll = 1s;
constexpr Milliseconds kPartingTimeout = 2s;
// A captive portal or a proxy's error page may pass, and a wrong URL does not.
constexpr int64_t kMostForeignReplies = 6;
constexpr int64_t kMostJoins = 3;
// The deadline frees the place too, so a declination is not worth holding the app's error back for long.
constexpr int64_t kMostDeclinations = 5;

bool means_away(int status) { return status == 408 || status == 429 || status >= 500; }

}  // namespace

Runner::Machine::Machine(RunnerOptions options, Host host)
    : abort(options.abort),
      options_(std::move(options)),
      host_(std::move(host)),
      records_(host_.storage, [this](const Error& error) { complain(error); }),
      dialect_((options_.protocol == Protocol::kFlare ? flare_dialect : our_dialect)(options_, identity_)),
      download_(records_) {}

Action Runner::Machine::next() {
  while (outcome.ending == Ending::kNotYet && !request_ && !is_work_due_) {
    const bool is_parting = step_ == Step::kSend && outbox_->is_parting;
    if (!is_parting && abort.triggered()) {
      wind_up();
    } else if (const std::optional<Milliseconds> wait = is_parting ? std::nullopt : time_to_wait()) {
      return {Action::kWait, nullptr, *wait};
    } else if (step_ == Step::kWork) {
      is_work_due_ = true;
    } else if (const Status prepared = prepare_request(); !prepared.ok()) {
      fail(prepared.error());
    }
  }
  if (request_) return {Action::kRequest, &*request_};
  return is_work_due_ ? Action{.kind = Action::kWork, .task = task_.name.c_str()} : Action();
}

// One step towards the end after a stop. A task that the server holds open for this device is given back
// first.
void Runner::Machine::wind_up() {
  if (step_ == Step::kFetch || step_ == Step::kWork) {
    decline("interrupted", {ErrorKind::kCancelled, "interrupted"});
  } else if (step_ == Step::kSend && !outbox_->is_result) {
    outbox_->is_parting = true;
  } else if (step_ == Step::kAsk && std::exchange(may_hold_task_, false) && prepare_request().ok()) {
    // The reply to a check-in was lost. Another gives the same task, whose number is needed to decline it.
    request_->timeout = kPartingTimeout;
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
  Request request;
  body_.clear();
  if (step_ == Step::kJoin) {
    request = dialect_->join(body_);
    request.headers.emplace_back("Content-Type", "application/json");
    request.body = body_;
  } else if (step_ == Step::kFetch) {
    request = download_.request();
  } else if (step_ == Step::kAsk) {
    Letter letter = dialect_->ask(last_);
    body_ = std::move(letter.body);
    request = {letter.method,
               letter.path,
               {{"Content-Type", letter.content_type}},
               body_,
               dialect_->max_task_bytes()};
  } else {
    RP_TRY(release_outbox());
    const Letter& letter = outbox_->letter;
    request = {letter.method, letter.path, {{"Content-Type", letter.content_type}}, letter.body};
    if (outbox_->is_parting) request.timeout = kPartingTimeout;
  }
  if (step_ != Step::kJoin) {
    for (auto& header : dialect_->credentials()) request.headers.push_back(std::move(header));
  }
  if (request.max_reply_bytes == 0) request.max_reply_bytes = kMaxReplyBytes;
  request_ = std::move(request);
  return {};
}

void Runner::Machine::deliver(Response& response) {
  if (!request_) return;
  const bool is_parting = request_->timeout > 0ms;
  request_.reset();
  try {
    react(response, is_parting);
  } catch (const std::bad_alloc&) {
    step_ == Step::kFetch ? decline("memory", out_of_memory()) : fail(out_of_memory());
  }
}

void Runner::Machine::react(Response& response, bool is_parting) {
  const Verdict verdict = judge(response);
  const bool is_unsure =
      verdict.kind == Verdict::kAway || verdict.kind == Verdict::kForeign || verdict.kind == Verdict::kWait;
  if (verdict.kind != Verdict::kAway) away_since_.reset();
  if (verdict.kind != Verdict::kNoJob && !is_unsure) jobless_since_.reset();
  if (step_ == Step::kAsk && is_parting && verdict.kind != Verdict::kTask) return;
  if (step_ == Step::kAsk && !is_parting && !response.is_unsent) {
    // FLARE's protocol has no way to give a task back.
    may_hold_task_ = verdict.kind == Verdict::kAway && options_.protocol == Protocol::kRedpoll;
  }
  if (step_ != Step::kSend) return obey(verdict);

  if (!outbox_->is_repeatable && response.is_unsent) store_outbox();
  const bool is_last_try =
      !outbox_->is_repeatable
          ? !response.is_unsent
          : outbox_->is_parting || (!outbox_->is_result && attempts_ + 1 >= kMostDeclinations);
  const bool is_answered = !is_unsure && verdict.kind != Verdict::kUnauthorized &&
                           verdict.kind != Verdict::kIdTaken && verdict.kind != Verdict::kFatal;
  if (is_answered || is_last_try) return close_task(verdict);
  obey(verdict);
}

Verdict Runner::Machine::judge(Response& response) {
  if (step_ == Step::kFetch && (response.status == 200 || response.status == 206)) return fetched(response);
  if (response.failure || response.status == 0 || means_away(response.status)) {
    const Error failure = response.failure.value_or(
        Error{ErrorKind::kIo, response.status == 0 ? "the server gave no reply"
                                                   : text("the server answered HTTP ", response.status)});
    const bool may_pass =
        response.status != 0 || failure.kind == ErrorKind::kIo || failure.kind == ErrorKind::kCancelled;
    const int64_t seconds = number_in_header(response.headers, "retry-after", "").value_or(0);
    return {may_pass ? Verdict::kAway : Verdict::kFatal, failure.message, "",
            std::chrono::seconds(std::clamp<int64_t>(seconds, 0, 86'400))};
  }
  if (step_ == Step::kJoin) return dialect_->read_join(response);
  if (step_ == Step::kSend) return dialect_->read_receipt(response);
  Assignment unasked;
  Verdict verdict = dialect_->read_task(response, step_ == Step::kAsk ? task_ : unasked);
  if (verdict.kind == Verdict::kFatal) verdict.message = "the server refused this device: " + verdict.message;
  return verdict;
}

void Runner::Machine::obey(const Verdict& verdict) {
  // An offer alone is no progress: its files may be refused again and again.
  if (verdict.kind == Verdict::kWait) attempts_ = foreign_ = joins_ = 0;
  if (verdict.kind == Verdict::kTask && step_ != Step::kAsk) attempts_ = 0;
  switch (verdict.kind) {
    case Verdict::kJoined:
      if (std::exchange(identity_.enrolled_in, options_.job) != options_.job)
        records_.tolerate(save_identity(records_, identity_));
      log(Severity::kInfo, text("joined the job ", quote(options_.job), " as ", quote(identity_.device)));
      step_ = outbox_ ? Step::kSend : Step::kAsk;
      return;
    case Verdict::kTask:
      if (step_ == Step::kAsk) begin_task();
      return;
    case Verdict::kWait: {
      if (verdict.reason != outcome.reason)
        log(Severity::kInfo, text("waiting: ", quote(verdict.reason),
                                  verdict.message.empty() ? "" : ": " + quote(verdict.message)));
      const Milliseconds wait =
          std::min(verdict.wait, options_.longest_wait > 0ms ? options_.longest_wait : kLongestWait);
      const auto extra = static_cast<int64_t>(jitter_.uniform() * static_cast<double>(wait.count()) / 10);
      return pause(wait + Milliseconds(extra), verdict.reason);
    }
    case Verdict::kFinished: return end(Ending::kFinished, verdict.reason);
    case Verdict::kUnauthorized:
      // The server may have forgotten the credential, so it is offered once more.
      if (step_ == Step::kJoin || ++joins_ >= kMostJoins)
        return fail(invalid("the server refused this device's token: ", verdict.message));
      step_ = Step::kJoin;
      return;
    case Verdict::kIdTaken:
      return fail(
          invalid("another device has enrolled as ", quote(identity_.device),
                  ", or this one has lost its state; restore that state, give another device its own id, "
                  "or have the operator run `redpoll job reinstate` for this id"));
    case Verdict::kFatal: return fail(invalid(verdict.message));
    default: return try_again(verdict);
  }
}

void Runner::Machine::try_again(const Verdict& verdict) {
  const Milliseconds now = clock().now();
  const auto has_lasted = [now](std::optional<Milliseconds>& since, Milliseconds limit) {
    since = std::min(since.value_or(now), now);
    return limit > 0ms && now - *since >= limit;
  };
  const bool is_gone = verdict.kind == Verdict::kNoJob || verdict.kind == Verdict::kGone;
  if (is_gone && step_ != Step::kJoin) step_ = dialect_->always_joins() ? Step::kJoin : Step::kAsk;
  if (verdict.kind == Verdict::kNoJob) {
    const Error missing{ErrorKind::kNotFound, text("the server has no job ", quote(options_.job))};
    if (!jobless_since_) complain(missing);
    if (has_lasted(jobless_since_, options_.job_timeout)) return fail(missing);
    return pause(kJobPoll + back_off(1), "no_job");
  }
  if (abort.triggered()) return;
  const Error error{verdict.kind == Verdict::kAway ? ErrorKind::kIo : ErrorKind::kInvalid, verdict.message};
  if (verdict.kind == Verdict::kAway && has_lasted(away_since_, options_.server_timeout)) return fail(error);
  if (verdict.kind == Verdict::kForeign && ++foreign_ >= kMostForeignReplies) {
    foreign_ = 0;
    return step_ == Step::kFetch ? decline("failed", error) : fail(error);
  }
  complain(error);
  pause(std::max(verdict.wait, back_off(++attempts_)), verdict.kind == Verdict::kAway ? "offline" : "retry");
}

// It doubles, and is drawn from its upper half, so that devices which failed together come back apart.
Milliseconds Runner::Machine::back_off(int64_t attempts) {
  Milliseconds most =
      std::min(kLongestBackOff, kFirstBackOff * (int64_t{1} << std::min<int64_t>(attempts - 1, 16)));
  if (options_.longest_wait > 0ms) most = std::min(most, options_.longest_wait);
  return Milliseconds(static_cast<int64_t>(static_cast<double>(most.count()) * (1 + jitter_.uniform()) / 2));
}

void Runner::Machine::pause(Milliseconds span, std::string reason) {
  paused_at_ = clock().now();
  pause_ = std::max(span, kShortestWait);
  outcome.reason = std::move(reason);
}

void Runner::Machine::end(Ending ending, std::string reason) {
  outcome.ending = ending;
  outcome.reason = std::move(reason);
  if (ending == Ending::kFinished) programs_.forget();
  loaded_ = {};
  task_ = {};
}

void Runner::Machine::fail(Error error) {
  log(Severity::kError, error.message);
  outcome.error = std::move(error);
  end(Ending::kFailed, "failed");
}

void Runner::Machine::complain(const Error& error) {
  log(Severity::kWarning, error.message);
  outcome.error = error;
}

void Runner::Machine::log(Severity severity, std::string_view message) const {
  if (host_.log) host_.log(severity, message);
}

}  // namespace redpoll::sdk
