// One task, from its offer to its receipt, and what is stored of it on the way.
#include <algorithm>

#include "device/runner/machine.h"
#include "device/runner/protection.h"
#include "device/task/memory.h"

namespace redpoll::sdk {
namespace {

constexpr size_t kMaxDeclineMessage = 1000;  // bytes of its message

std::string round_of(const Assignment& task) { return text(task.job_id, " ", task.name, " ", task.version); }
Tree last_of(const Assignment& task) {
  return task.cookie.as<Tree::Table>() == nullptr
             ? Tree()
             : Tree::Table{{"job_id", task.job_id}, {"cookie", task.cookie}};
}

// What the server hears in place of an error that arose after the app's data was touched. Such an error may
// quote a value or a path, and so stays on the device.
std::string redacted_message(const std::string& reason) {
  if (reason == "no_data") return "the device's data is missing, unreadable, or too little for one batch";
  if (reason == "memory") return "the task needs more memory than the device allows";
  if (reason == "interrupted") return reason;
  if (reason == kDiverged) return "training diverged";
  if (reason == kOutOfRange) return "its update is out of the range of masking.range or compression.range";
  return "the device's data or one of its components failed; its own log has the cause";
}

}  // namespace

Status Runner::Machine::restore() {
  identity_ = RP_TRY(open_identity(records_, host_, options_.device));
  outcome.device = identity_.device;
  uint64_t seed = 0;
  RP_TRY(host_.entropy(std::as_writable_bytes(std::span(&seed, 1))));
  jitter_ = Random(RandomKey(seed));
  {
    const std::shared_ptr<void> lock = records_.lock();
    RP_TRY(migrate_job_records(records_, identity_.enrolled_in));
  }
  budget_.restore();
  if (options_.only_fetches) {
    restore_published();
    step_ = identity_.enrolled_in == options_.job ? Step::kAsk : Step::kJoin;
    return {};
  }

  records_.tolerate(note_job(records_, options_.job));
  if (std::optional<Record> last = RP_TRY(records_.read(key_for_job(kLastTask, options_.job))))
    last_ = std::move(last->notes);
  std::optional<Record> stored = RP_TRY(records_.read(key_for_job(kOutbox, options_.job)));
  if (stored && stored->note("job") == options_.job &&
      stored->note("protocol") == text(static_cast<int>(options_.protocol)) &&
      (!pins_keys() || stored->note("owner_keys") == options_.owner_keys) &&
      (!has_demands(options_) || stored->note("demands") == describe_demands(options_))) {
    const Tree* last = stored->notes.find("last");
    const auto* is_repeatable = stored->notes.find_as<bool>("repeatable");
    outbox_ = {.outgoing = {stored->note("method"), stored->note("path"), stored->note("type"),
                            std::move(stored->content)},
               .last = last != nullptr ? *last : Tree(),
               .is_result = true,
               .is_repeatable = is_repeatable != nullptr && *is_repeatable};
    if (const Tree* turn = stored->notes.find("turn")) turn_ = *turn;
    task_.id = stored->note("task");
    task_.job_id = stored->note("job_id");
    if (const Tree* cookie = outbox_->last.find("cookie")) task_.cookie = *cookie;
    if (const auto* deadline = stored->notes.find_as<int64_t>("deadline"))
      deadline_ = Milliseconds(*deadline);
    begin_upload(stored->note("secret"));
    log(Severity::kInfo, "a result from before the restart is yet to be sent");
  } else if (stored) {
    warn(invalid("an unsent result is dropped, since it was made for another protocol or other demands"));
    records_.tolerate(records_.remove(key_for_job(kOutbox, options_.job)));
  }
  if (!outbox_) RP_TRY(private_state_.settle(false));
  const bool has_joined = identity_.enrolled_in == options_.job && !client_->always_joins();
  step_ = !has_joined ? Step::kJoin : outbox_ ? Step::kSend : Step::kAsk;
  return {};
}

void Runner::Machine::begin_task() {
  outcome.reason.clear();
  deadline_.reset();
  if (!clear_offer()) return decline(task_.clearance.reason, invalid(task_.clearance.message));
  if (task_.is_model_only) return begin_fetch();
  constexpr Milliseconds kMaxTaskTime = std::chrono::hours(24 * 365);
  if (task_.time_left) deadline_ = clock().now() + std::min(*task_.time_left, kMaxTaskTime);
  log(Severity::kDebug,
      text("task ", quote(task_.id), ": ", quote(task_.name), " on version ", task_.version));
  if (abort.triggered()) return decline("interrupted", {ErrorKind::kCancelled, "interrupted"});
  Result<UploadTerms> terms = terms_for(task_, options_, identity_);
  if (!terms.ok()) {
    // A device that will not score can still train.
    return decline(terms.error().kind == ErrorKind::kUnsupported ? "unsupported" : "failed", terms.error(),
                   task_.name != "evaluate");
  }
  task_.terms = std::move(*terms);
  if (refused_ == round_of(task_))
    return decline(kRefusedBefore,
                   invalid("the server has refused this device's result for version ", task_.version), false);
  if (may_take_turn()) begin_fetch();
}

void Runner::Machine::begin_fetch() {
  step_ = task_.program ? Step::kFetch : Step::kWork;
  if (!task_.program) return;

  // The model, the trainer's state, the task and the update each hold the weights.
  const int64_t least = task_.program->bytes + 4 * task_.weights.bytes;
  constexpr int kForHeaders = 2;  // which are most of a tiny model's files
  if (options_.memory_ceiling > 0 && least / kForHeaders > options_.memory_ceiling)
    return decline("memory", too_much_memory(least / kForHeaders, options_.memory_ceiling));
  const std::string wanted = tag_of(*task_.program);
  if (program_tag_ != wanted) {
    loaded_ = {};
    program_tag_.clear();
    program_ = Bytes();
    if (std::optional<Bytes> stored = programs_.find(wanted)) {
      program_ = std::move(*stored);
      program_tag_ = wanted;
    }
  }
  if (options_.only_fetches) reuse_published_files();
  if (task_.sparse.changes && (!kept_.held() || task_.sparse.changes->bytes >= task_.weights.bytes))
    task_.sparse.changes.reset();
  base_.clear();
  base_asked_from_ = -1;
  damaged_bases_ = 0;
  if (task_.base && task_.base->url == failed_base_url_) task_.base->url.clear();
  if (const Verdict next = fetch_next(); next.kind != Verdict::kTask) handle_verdict(next);
}

// Turns to the first that is missing of the program, its base and the weights.
Verdict Runner::Machine::fetch_next() {
  is_fetching_base_ = false;
  if (!program_tag_.empty() && task_.base && !loaded_.model && base_.empty()) return begin_base();
  if (!program_tag_.empty() && task_.is_model_only && !task_.payload.empty()) {
    step_ = Step::kWork;
    return {Verdict::kTask};
  }
  download_.begin(program_tag_.empty() ? *task_.program : task_.sparse.changes.value_or(task_.weights));
  return {Verdict::kTask};
}

bool Runner::Machine::is_fetching_changes() const {
  return step_ == Step::kFetch && task_.sparse.changes && !is_fetching_base_ && !program_tag_.empty();
}

Verdict Runner::Machine::fetch_whole_weights(const std::string& why) {
  log(Severity::kInfo, "the weights are fetched whole, as their changed rows are of no use: " + why);
  task_.sparse.changes.reset();
  return fetch_next();
}

Verdict Runner::Machine::take_download(Response& response) {
  if (!download_.take(response) && !download_.is_complete()) {
    if (response.failure) return {Verdict::kUnavailable, response.failure->message};
    return malformed_reply(response, invalid("it has none of the bytes that were asked for"));
  }
  if (!download_.is_complete()) return {Verdict::kTask};
  const bool is_program = program_tag_.empty();
  Result<Bytes> file = download_.finish();
  if (file.ok() && is_fetching_changes()) file = kept_.changed_by(*file, task_.weights);
  if (file.ok() && is_program) {
    program_ = std::move(*file);
    program_tag_ = tag_of(*task_.program);
    programs_.add(program_tag_, program_);
  } else if (file.ok()) {
    task_.payload = std::move(*file);
    task_.sparse.changes.reset();
    task_.sparse.downloads ? kept_.keep({task_.job_id, task_.version}, task_.payload) : kept_.forget();
    step_ = Step::kWork;
    return {Verdict::kTask};
  }
  const Verdict next = fetch_next();
  return file.ok() ? next : Verdict{Verdict::kMalformed, file.error().message};
}

void Runner::Machine::decline(const std::string& reason, const Error& error, bool is_fault) {
  if (task_.is_model_only) return abandon_model(error);
  const bool is_interrupted = reason == "interrupted";
  task_.payload = Bytes();
  if (is_interrupted) {
    log(Severity::kInfo, text("task ", quote(task_.id), " is interrupted"));
  } else {
    ++outcome.declined;
    if (is_fault) programs_.settle(false);
    const Error told = error.within("the task is declined (", reason, ")");
    warn(told);
    if (is_fault) fault_ = told;
  }
  const std::string message = task_.has_touched_data ? redacted_message(reason) : error.message;
  std::optional<Outgoing> outgoing = client_->decline(task_, {reason, message.substr(0, kMaxDeclineMessage)});
  if (!outgoing) return close_task({Verdict::kTaskGone});
  post(std::move(*outgoing), false, is_interrupted);
}

void Runner::Machine::post(Outgoing outgoing, bool is_result, bool is_sent_on_stop) {
  outbox_ = {.outgoing = std::move(outgoing),
             .last = last_of(task_),
             .is_result = is_result,
             .is_repeatable = !is_result || task_.is_repeatable,
             .is_sent_on_stop = is_sent_on_stop};
  step_ = Step::kSend;
  attempts_ = malformed_replies_ = 0;
  begin_upload("");
  store_outbox();
}

// A declination is not stored: after a restart, the task is offered and declined again.
void Runner::Machine::store_outbox() {
  if (!outbox_->is_result) return;
  Outgoing& outgoing = outbox_->outgoing;
  const Tree::Table notes{{"job", options_.job},
                          {"protocol", text(static_cast<int>(options_.protocol))},
                          {"demands", describe_demands(options_)},
                          {"owner_keys", options_.owner_keys},
                          {"method", outgoing.method},
                          {"path", outgoing.path},
                          {"type", outgoing.content_type},
                          {"last", outbox_->last},
                          {"repeatable", outbox_->is_repeatable},
                          {"task", task_.id},
                          {"turn", turn_},
                          {"job_id", task_.job_id},
                          {"deadline", deadline_ ? Tree(deadline_->count()) : Tree()},
                          {"secret", uploader_.secret()}};
  records_.tolerate(records_.write(key_for_job(kOutbox, options_.job), notes, outgoing.body));
}

// Called just before the outbox is sent. A result that the server would count twice leaves storage first, and
// its task is recorded as done, so that no restart sends it or trains for it again.
Status Runner::Machine::release_outbox() {
  if (outbox_->last.as<Tree::Table>() != nullptr) last_ = outbox_->last;
  if (outbox_->is_repeatable) return {};
  RP_TRY(records_.write(key_for_job(kLastTask, options_.job), last_));
  return records_.remove(key_for_job(kOutbox, options_.job));
}

void Runner::Machine::close_task(const Verdict& verdict) {
  const bool was_result = outbox_ && outbox_->is_result;
  const bool is_accepted = was_result && verdict.kind == Verdict::kReceipt && verdict.reason == "accepted";
  outbox_.reset();
  if (was_result) {
    const bool is_receipt = verdict.kind == Verdict::kReceipt && verdict.reason != "superseded";
    if ((is_receipt && !is_accepted) || verdict.kind == Verdict::kRefused) budget_.take_back(turn_);
    records_.tolerate(private_state_.settle(is_accepted));
    records_.tolerate(records_.remove(key_for_job(kOutbox, options_.job)));
    const std::string whose = task_.name.empty()
                                  ? "the stored result"
                                  : text("the result of ", quote(task_.name), " on version ", task_.version);
    if (verdict.kind == Verdict::kRefused) {
      refused_ = round_of(task_);
      warn(invalid("the server refused ", whose, ": ", verdict.message));
    } else if (verdict.kind == Verdict::kReceipt || verdict.kind == Verdict::kFinished) {
      log(Severity::kInfo, text(whose, ": ", quote(verdict.reason)));
    } else if (verdict.kind == Verdict::kTaskGone || verdict.kind == Verdict::kNoJob) {
      warn(invalid("the server no longer knows the task for ", whose));
    } else {
      warn({ErrorKind::kIo, text(whose, " may not have arrived, but FLARE's server would count it twice: ",
                                 verdict.message)});
    }
  }
  ++outcome.tasks;
  outcome.accepted += is_accepted ? 1 : 0;
  task_ = {};
  step_ = Step::kAsk;
  attempts_ = malformed_replies_ = joins_ = 0;
  unaccepted_tasks_ = is_accepted ? 0 : unaccepted_tasks_ + 1;
  faults_ = fault_ ? faults_ + 1 : 0;
  const std::optional<Error> fault = std::exchange(fault_, std::nullopt);
  if (fault && faults_ == options_.failure_limit) {
    outcome.error = fault;
    return end(Ending::kFailed, "failed");
  }
  if (is_at_limit_) return end(Ending::kFinished, kPrivacyLimit);
  if (unaccepted_tasks_ > 0) pause(back_off(unaccepted_tasks_), "retry");
}

}  // namespace redpoll::sdk
