// The work of one task: from its files to the request that carries its result.
#include <algorithm>
#include <new>

#include "device/algorithms/local_task.h"
#include "device/formats/privacy_stamp.h"
#include "device/protocol/payloads.h"
#include "device/runner/machine.h"
#include "device/runner/protection.h"
#include "device/update/upload.h"

namespace redpoll::sdk {
namespace {

void overwrite(Model& model, const NamedTensors& tensors) {
  for (const auto& [name, tensor] : tensors) {
    const auto state = std::ranges::find(model.state, name, &StateTensor::name);
    if (state != model.state.end() && state->value.shape() == tensor.shape())
      state->value = Tensor(tensor.view(), state->value.dtype());
  }
}

}  // namespace

void Runner::Machine::work() {
  if (!std::exchange(is_work_due_, false)) return;
  if (step_ == Step::kJoin) return fetch_token();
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
                  .threads = static_cast<int>(options_.threads),
                  .may_train = host_.may_train};
  context.upload = task_.terms;
  if (task_.local && !task_.local->strategy.empty()) context.strategy = &options_.strategy;
  try {
    Result<Outgoing> outgoing = execute(context);
    context.model.reset();
    if (!outgoing.ok() && drop_base_if_damaged()) {
      step_ = Step::kFetch;
      return handle_verdict(fetch_base_again(outgoing.error()));
    }
    if (!task_.program) loaded_ = {};
    if (outgoing.ok()) return post(std::move(*outgoing), true);
    const ErrorKind kind = outgoing.error().kind;
    if (kind == ErrorKind::kUnsupported && context.decline_reason == "failed")
      context.decline_reason = "unsupported";
    decline(kind == ErrorKind::kCancelled ? "interrupted" : context.decline_reason, outgoing.error(),
            context.decline_reason != kDiverged && context.decline_reason != kOutOfRange);
  } catch (const std::bad_alloc&) {
    decline("memory", out_of_memory());
  }
}

Result<Outgoing> Runner::Machine::execute(Context& context) {
  if (const Status is_signed = check_signed_files(); !is_signed.ok()) {
    context.decline_reason = protocol::kAltered;
    return is_signed.error();
  }
  Result<Assembly> assembly = assemble(task_.config, options_.registry, assembly_);
  // The error may be that of one of the app's factories, which can quote anything.
  task_.has_touched_data =
      !assembly.ok() && assembly.error().kind != ErrorKind::kUnsupported && has_demands(options_);
  assembly_ = RP_TRY(std::move(assembly));
  RP_TRY(configure(context, task_.config, assembly_));

  if (task_.program && !loaded_.model) RP_TRY(load_program().within("the job's model"));
  Dxo given = RP_TRY(client_->decode_task(task_, loaded_).within("the job's model"));
  task_.payload = Bytes();
  context.model = loaded_.model;
  RP_TRY(check_terms(task_.terms, loaded_.layout));
  // Filters may change the task, so these are copied first.
  const bool keeps_model = options_.keeps_model && !pins_keys();  // nobody has signed a round's weights
  const NamedTensors sent_weights = keeps_model ? given.weights : NamedTensors();
  const NamedTensors sent_buffers = given.buffers;

  task_.has_touched_data = true;
  context.private_tensors = RP_TRY(private_tensors(*loaded_.model, loaded_.layout, job_of_task()));
  const PipelineHost app{.in_filters = options_.in_filters,
                         .out_filters = options_.out_filters,
                         .now = [this] { return clock().now(); }};
  Score held_out;
  // An app's clip norm bounds the whole of what is sent, and has no room for a score.
  if (task_.terms.scores.is_on() && options_.can_evaluate && options_.max_clip_norm == 0) {
    Result<Score> score = score_before_training(given, context, assembly_, app, abort);
    // Declining would tell the server something of the data, so the update goes without it.
    if (score.ok()) held_out = std::move(*score);
    if (!score.ok() && score.error().kind != ErrorKind::kCancelled)
      warn(score.error().within("the update has no score"));
  }
  Dxo result = RP_TRY(run_pipeline(given, context, assembly_, app, abort));
  given.weights.clear();
  Outgoing outgoing = RP_TRY(encode_result(given, sent_buffers, result, held_out, context));
  if (result.kind != kMetrics) RP_TRY(private_state_.propose(task_.job_id, context.private_tensors));
  programs_.settle(true);
  if (keeps_model) keep_model(sent_weights, sent_buffers);
  return outgoing;
}

Status Runner::Machine::load_program() {
  constexpr uint64_t kMaxPackingRatio = 8;  // from float64 to int8
  const auto find_base = [this](const BaseId& id) -> Result<Pieces> {
    if (task_.base && task_.base->id == id) return base_;
    return invalid("its task does not offer the base that it names");
  };
  Result<Model> model = protocol::decode_program(
      program_, kMaxPackingRatio * static_cast<uint64_t>(task_.weights.bytes), find_base);
  loaded_ = RP_TRY(load_for_training(RP_TRY(std::move(model))));
  program_ = Bytes();
  base_.clear();
  return {};
}

Runner::Machine::JobSource Runner::Machine::job_of_task() const {
  return {.id = task_.job_id, .private_from = std::string(task_.config.optional_string("private_from"))};
}

// The job's own; or until it has some, those of the earlier job that have a private layer's name and shape.
Result<NamedTensors> Runner::Machine::private_tensors(const Model& model, const UpdateLayout& layout,
                                                      const JobSource& job) {
  NamedTensors tensors = RP_TRY(private_state_.read(job.id));
  if (tensors.empty() && !job.private_from.empty()) {
    tensors = RP_TRY(private_state_.read_earlier(job.private_from, job.id));
    std::erase_if(tensors, [&](const NamedTensor& one) {
      return std::ranges::none_of(layout.private_indices, [&](size_t index) {
        return model.state[index].name == one.name && model.state[index].value.shape() == one.tensor.shape();
      });
    });
  }
  // A server could send the same job with a private layer among the shared ones, and read it from the update.
  std::erase_if(tensors, [&](const NamedTensor& one) {
    return std::ranges::count(layout.parts, one.name, &UpdatePart::name) > 0;
  });
  return tensors;
}

Result<Outgoing> Runner::Machine::encode_result(Dxo& given, const NamedTensors& sent, Dxo& result,
                                                const Score& held_out, Context& context) {
  if (const Status finite = check_finite(result, sent); !finite.ok()) {
    // Whether training diverged tells of the data, and neither noise nor an app's demands would cover that.
    if (!task_.terms.is_private && !has_demands(options_)) {
      context.decline_reason = kDiverged;
      return finite.error();
    }
    warn(finite.error().within("the update is sent as zeros"));
    RP_TRY(withhold_change(result, sent));
    context.private_tensors = RP_TRY(private_tensors(*loaded_.model, loaded_.layout, job_of_task()));
  }
  if (result.kind == kMetrics) return client_->encode_result(task_, loaded_, given, result);
  const UploadTerms terms = RP_TRY(restrict_result(result, sent, task_.terms, loaded_.layout, options_));
  for (const UpdatePart& part : loaded_.layout.parts) {
    if (part.kind == PartKind::kServed)
      std::erase_if(result.buffers, [&](const NamedTensor& one) { return one.name == part.name; });
  }
  if (has_demands(options_)) given.buffers = sent;  // from which FLARE's differences are then taken
  const bool has_hooks = task_.local && algorithm_for(*task_.local).changes_upload();
  if (terms.is_plain() && !terms.takes_rows && !has_hooks)
    return client_->encode_result(task_, loaded_, given, result);
  return client_->update_request(
      task_, RP_TRY(protected_update(result, held_out, sent, terms, loaded_, context, options_, host_)));
}

void Runner::Machine::keep_model(const NamedTensors& weights, const NamedTensors& buffers) {
  if (!latest_ || latest_->job.id != task_.job_id) latest_ = {*loaded_.model, loaded_.layout, job_of_task()};
  overwrite(latest_->model, weights);
  overwrite(latest_->model, buffers);
  const Tree* spend = task_.config.find("privacy");
  stamp_privacy(latest_->model, spend != nullptr ? *spend : Tree());
  outcome.model_version = task_.version;
  outcome.model_job_id = task_.job_id;
}

Result<Model> Runner::Machine::latest_model() {
  if (!options_.keeps_model && !options_.only_fetches)
    return invalid("the runner was not asked to keep the model");
  if (!latest_) {
    return Error{ErrorKind::kNotFound, options_.only_fetches ? "the device has no published model of this job"
                                       : pins_keys()
                                           ? "the device has no model that its owner has signed"
                                           : "the device has done no task yet, and so has no model"};
  }
  Model model = latest_->model;
  const NamedTensors own = RP_TRY(private_tensors(model, latest_->layout, latest_->job));
  overwrite(model, own);
  const NamedTensors personal = personal_weights(own);
  latest_->is_personal = !personal.empty();
  overwrite(model, personal);
  release_from_job(model);
  return model;
}

}  // namespace redpoll::sdk
