// One task, from its offer to its receipt, and what is stored of it on the way.
#include <algorithm>
#include <new>

#include "device/memory.h"
#include "device/runner/machine.h"
#include "device/runner/pipeline.h"
#include "device/runner/protection.h"
#include "protocol/payloads.h"

namespace redpoll::sdk {
namespace {

constexpr const char* kProgram = "program";
constexpr const char* kOutbox = "outbox";
constexpr const char* kLastTask = "last-task";
constexpr size_t kLongestDeclination = 1000;  // bytes of its message

std::string round_of(const Assignment& task) { return text(task.job_id, " ", task.name, " ", task.version); }
Tree last_of(const Assignment& task) {
  return task.cookie.as<Tree::Table>() == nullptr
             ? Tree()
             : Tree::Table{{"job_id", task.job_id}, {"cookie", task.cookie}};
}

// Once a task has met the app's data, its error may quote a value or a path, and so stays on the device.
std::string discreet_account(const std::string& reason, bool is_fault) {
  if (reason == "no_data") return "the device's data is missing, unreadable, or too little for one batch";
  if (reason == "memory") return "the task needs more memory than the device allows";
  if (reason == "interrupted") return reason;
  if (!is_fault) return "training diverged";
  return "the device's data or one of its components failed; its own log has the cause";
}

void overwrite(Model& model, const NamedTensors& tensors) {
  for (const auto& [name, tensor] : tensors) {
    const auto state = std::ranges::find(model.state, name, &StateTensor::name);
    if (state != model.state.end() && state->value.shape() == tensor.shape())
      state->value = Tensor(tensor.view(), state->value.dtype());
  }
}

}  // namespace

Status Runner::Machine::restore() {
  identity_ = RP_TRY(open_identity(records_, host_, options_.device));
  outcome.device = identity_.device;
  uint64_t seed = 0;
  RP_TRY(host_.entropy(std::as_writable_bytes(std::span(&seed, 1))));
  jitter_ = Random(RandomKey(seed));

  if (std::optional<Record> last = RP_TRY(records_.read(kLastTask))) last_ = std::move(last->notes);
  std::optional<Record> stored = RP_TRY(records_.read(kOutbox));
  if (stored && stored->note("job") == options_.job &&
      stored->note("protocol") == text(static_cast<int>(options_.protocol))) {
    const Tree* last = stored->notes.find("last");
    const auto* is_repeatable = stored->notes.find_as<bool>("repeatable");
    outbox_ = {
        {stored->note("method"), stored->note("path"), stored->note("type"), std::move(stored->content)},
        last != nullptr ? *last : Tree(),
        true,
        is_repeatable != nullptr && *is_repeatable};
    log(Severity::kInfo, "a result from before the restart is yet to be sent");
  } else if (stored) {
    complain(invalid("an unsent result for the job ", quote(stored->note("job")), " is dropped"));
    records_.tolerate(records_.remove(kOutbox));
  }
  if (!outbox_) RP_TRY(own_state_.settle(false));
  const bool has_joined = identity_.enrolled_in == options_.job && !dialect_->always_joins();
  step_ = !has_joined ? Step::kJoin : outbox_ ? Step::kSend : Step::kAsk;
  return {};
}

void Runner::Machine::begin_task() {
  outcome.reason.clear();
  deadline_.reset();
  constexpr Milliseconds kLongestTask = std::chrono::hours(24 * 365);
  if (task_.time_left) deadline_ = clock().now() + std::min(*task_.time_left, kLongestTask);
  log(Severity::kDebug,
      text("task ", quote(task_.id), ": ", quote(task_.name), " on version ", task_.version));
  if (refused_ == round_of(task_))
    return decline("failed",
                   invalid("the server has refused this device's result for version ", task_.version), false);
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
    if (std::optional<Record> stored = records_.find(kProgram); stored && stored->note("file") == wanted) {
      program_ = std::move(stored->content);
      program_tag_ = wanted;
    }
  }
  download_.begin(program_tag_ == wanted ? task_.weights : *task_.program);
}

Verdict Runner::Machine::fetched(Response& response) {
  if (!download_.take(response) && !download_.is_complete()) {
    if (response.failure) return {Verdict::kAway, response.failure->message};
    return foreign(response, invalid("it has none of the bytes that were asked for"));
  }
  if (!download_.is_complete()) return {Verdict::kTask};
  const bool is_program = program_tag_.empty();
  Result<Bytes> file = download_.finish();
  if (file.ok() && is_program) {
    program_ = std::move(*file);
    program_tag_ = tag_of(*task_.program);
    records_.tolerate(records_.write(kProgram, Tree::Table{{"file", program_tag_}}, program_));
  } else if (file.ok()) {
    task_.payload = std::move(*file);
    step_ = Step::kWork;
    return {Verdict::kTask};
  }
  download_.begin(program_tag_.empty() ? *task_.program : task_.weights);
  return file.ok() ? Verdict{Verdict::kTask} : Verdict{Verdict::kForeign, file.error().message};
}

void Runner::Machine::work() {
  if (!std::exchange(is_work_due_, false)) return;
  Context context{.job_name = options_.job,
                  .job_id = task_.job_id,
                  .device = identity_.device,
                  .task_name = task_.name,
                  .task_id = task_.id,
                  .version = task_.version,
                  .seed = task_.seed,
                  .local = task_.local,
                  .data_source = options_.data_source,
                  .handlers = options_.handlers,
                  .memory_ceiling = options_.memory_ceiling,
                  .may_train = host_.may_train};
  if (const Tree* settings = task_.config.find("data")) context.data_settings = *settings;
  if (const auto* top_k = task_.config.find_as<int64_t>("top_k")) context.top_k = *top_k;
  bool has_diverged = false;
  try {
    Result<Letter> letter = execute(context, has_diverged);
    context.model.reset();
    if (!task_.program) loaded_ = {};
    if (letter.ok()) return post({std::move(*letter), last_of(task_), true, task_.is_repeatable});
    const ErrorKind kind = letter.error().kind;
    if (kind == ErrorKind::kUnsupported && context.decline_reason == "failed")
      context.decline_reason = "unsupported";
    decline(kind == ErrorKind::kCancelled ? "interrupted" : context.decline_reason, letter.error(),
            !has_diverged);
  } catch (const std::bad_alloc&) {
    decline("memory", out_of_memory());
  }
}

Result<Letter> Runner::Machine::execute(Context& context, bool& has_diverged) {
  assembly_ = RP_TRY(assemble(task_.config, options_.registry, assembly_));
  if (!assembly_.executor_for(task_.name))
    return unsupported("there is no executor for the task ", quote(task_.name));
  context.components = assembly_.components;
  context.handlers.insert(context.handlers.end(), assembly_.handlers.begin(), assembly_.handlers.end());

  if (task_.program && !loaded_.model) {
    std::string tag = std::exchange(program_tag_, "");
    constexpr uint64_t kMostPacking = 8;  // from float64 to int8
    Result<Model> model = protocol::decode_program(std::exchange(program_, {}),
                                                   kMostPacking * static_cast<uint64_t>(task_.weights.bytes));
    loaded_ = RP_TRY(
        load_for_training(RP_TRY(std::move(model).within("the job's model"))).within("the job's model"));
    program_tag_ = std::move(tag);
  }
  Dxo given = RP_TRY(dialect_->open(task_, loaded_).within("the job's model"));
  task_.payload = Bytes();
  context.model = loaded_.model;
  if (options_.keeps_model) {
    if (latest_job_id_ != task_.job_id || !latest_) latest_ = *loaded_.model;
    latest_job_id_ = task_.job_id;
    overwrite(*latest_, given.weights);
    overwrite(*latest_, given.buffers);
  }
  context.private_tensors = RP_TRY(own_state_.read(task_.job_id));

  const UploadTerms terms = RP_TRY(terms_for(task_, options_, loaded_.layout));

  task_.has_met_data = true;
  Dxo result = RP_TRY(run_pipeline(given, context, assembly_, options_, clock(), abort));
  const Status finite = check_finite(result);
  has_diverged = !finite.ok() && !terms.is_private;
  if (has_diverged) return finite.error();
  if (!finite.ok()) {
    complain(finite.error().within("the update is sent as zeros"));
    context.private_tensors = RP_TRY(own_state_.read(task_.job_id));
  }
  given.weights.clear();
  const bool is_update = result.kind != kMetrics;
  if (is_update) clip_for_app(result, options_);
  Letter letter;
  if (terms.is_plain()) {
    letter = RP_TRY(dialect_->seal(task_, loaded_, given, result));
  } else {
    Result<Bytes> body = protected_update(result, terms, loaded_, context, options_, host_);
    has_diverged = !body.ok() && body.error().message.starts_with("training diverged");
    letter = dialect_->carry(task_, RP_TRY(std::move(body)));
  }
  if (is_update) RP_TRY(own_state_.propose(task_.job_id, context.private_tensors));
  return letter;
}

Result<Model> Runner::Machine::latest_model() {
  if (!options_.keeps_model) return invalid("the runner was not asked to keep the model");
  if (!latest_) return Error{ErrorKind::kNotFound, "the device has had no task yet, and so has no model"};
  Model model = *latest_;
  model.metadata.erase(kPrivateKey);
  overwrite(model, RP_TRY(own_state_.read(latest_job_id_)));
  return model;
}

void Runner::Machine::decline(const std::string& reason, const Error& error, bool is_fault) {
  const bool is_interrupted = reason == "interrupted";
  task_.payload = Bytes();
  if (is_interrupted) {
    log(Severity::kInfo, text("task ", quote(task_.id), " is interrupted"));
  } else {
    ++outcome.declined;
    const Error told = error.within("the task is declined (", reason, ")");
    complain(told);
    if (is_fault) fault_ = told;
  }
  const std::string account = task_.has_met_data ? discreet_account(reason, is_fault) : error.message;
  std::optional<Letter> letter = dialect_->decline(task_, {reason, account.substr(0, kLongestDeclination)});
  if (!letter) return close_task({Verdict::kGone});
  post({std::move(*letter), last_of(task_), false, true, is_interrupted});
}

void Runner::Machine::post(Outbox outbox) {
  outbox_ = std::move(outbox);
  step_ = Step::kSend;
  attempts_ = foreign_ = 0;
  store_outbox();
}

// A declination is not stored: after a restart, the task is offered and declined again.
void Runner::Machine::store_outbox() {
  if (!outbox_->is_result) return;
  Letter& letter = outbox_->letter;
  const Tree::Table notes{{"job", options_.job},
                          {"protocol", text(static_cast<int>(options_.protocol))},
                          {"method", letter.method},
                          {"path", letter.path},
                          {"type", letter.content_type},
                          {"last", outbox_->last},
                          {"repeatable", outbox_->is_repeatable}};
  records_.tolerate(records_.write(kOutbox, notes, letter.body));
}

// Just before it is sent. What the server would count twice must by then be beyond sending or training again.
Status Runner::Machine::release_outbox() {
  if (outbox_->last.as<Tree::Table>() != nullptr) last_ = outbox_->last;
  if (outbox_->is_repeatable) return {};
  RP_TRY(records_.write(kLastTask, last_));
  return records_.remove(kOutbox);
}

void Runner::Machine::close_task(const Verdict& verdict) {
  const bool was_result = outbox_ && outbox_->is_result;
  const bool is_accepted = was_result && verdict.kind == Verdict::kReceipt && verdict.reason == "accepted";
  outbox_.reset();
  if (was_result) {
    records_.tolerate(own_state_.settle(is_accepted));
    records_.tolerate(records_.remove(kOutbox));
    const std::string whose = task_.name.empty()
                                  ? "the stored result"
                                  : text("the result of ", quote(task_.name), " on version ", task_.version);
    if (verdict.kind == Verdict::kRefused) {
      refused_ = round_of(task_);
      complain(invalid("the server refused ", whose, ": ", verdict.message));
    } else if (verdict.kind == Verdict::kReceipt || verdict.kind == Verdict::kFinished) {
      log(Severity::kInfo, text(whose, ": ", quote(verdict.reason)));
    } else if (verdict.kind == Verdict::kGone || verdict.kind == Verdict::kNoJob) {
      complain(invalid("the server no longer knows the task for ", whose));
    } else {
      complain(
          {ErrorKind::kIo,
           text(whose, " may not have arrived, but FLARE's server would count it twice: ", verdict.message)});
    }
  }
  ++outcome.tasks;
  outcome.accepted += is_accepted ? 1 : 0;
  task_ = {};
  step_ = Step::kAsk;
  attempts_ = foreign_ = joins_ = 0;
  fruitless_ = is_accepted ? 0 : fruitless_ + 1;
  faults_ = fault_ ? faults_ + 1 : 0;
  const std::optional<Error> fault = std::exchange(fault_, std::nullopt);
  if (fault && faults_ == options_.failure_limit) {
    outcome.error = fault;
    return end(Ending::kFailed, "failed");
  }
  if (fruitless_ > 0) pause(back_off(fruitless_), "retry");
}

}  // namespace redpoll::sdk
