// A model that comes without a task: a finished job's final version, or the published one. Its files are
// fetched as a task's are. A published one is stored as the server's offer, the program and the weights.
#include <algorithm>
#include <cmath>
#include <new>

#include "device/formats/privacy_stamp.h"
#include "device/protocol/payloads.h"
#include "device/runner/machine.h"
#include "engine/model/validate.h"

namespace redpoll::sdk {
namespace {

// Failed exchanges in a row. An app waits for a fetch, about a second with these, and may have a kept model.
constexpr int64_t kMaxFetchAttempts = 4;
constexpr Milliseconds kMaxFetchWait = std::chrono::seconds(2);
// About ten seconds. A server that was started for one job goes away soon after its end.
constexpr int64_t kMaxFinalAttempts = 7;

// Reads a stored model as if it had just been offered and fetched.
Status unpack_stored(Record& stored, ProtocolClient& client, Assignment& model, Bytes& program) {
  const auto* offer_bytes = stored.notes.find_as<int64_t>("offer_bytes");
  const Bytes content = std::move(stored.content);
  Error damaged = invalid("its record is not of this release");
  if (offer_bytes == nullptr || *offer_bytes < 0 || *offer_bytes > std::ssize(content)) return damaged;
  const auto program_start = content.begin() + *offer_bytes;
  Response offer{200, {}, Bytes(content.begin(), program_start)};
  if (client.read_task(offer, model).kind != Verdict::kTask ||
      model.program->bytes > content.end() - program_start)
    return damaged;
  program.assign(program_start, program_start + model.program->bytes);
  model.payload.assign(program_start + model.program->bytes, content.end());
  return {};
}

std::string bases_named_in(const std::vector<Record>& kept) {
  std::string hashes;
  for (const Record& stored : kept) hashes += stored.note("base");
  return hashes;
}

// Gives them the model's types, and refuses a parameter that is not finite. A buffer may be so by design.
Status fit_weights(NamedTensors& weights, const Model& model, const UpdateLayout& layout) {
  for (size_t i = 0; i < weights.size(); ++i) {
    Tensor& tensor = weights[i].tensor;
    const DType dtype = model.state[layout.parts[i].state_index].value.dtype();
    if (tensor.dtype() != dtype) tensor = Tensor(tensor.view(), dtype);
    if (layout.parts[i].kind != PartKind::kDifference || tensor.dtype() != DType::kFloat32) continue;
    if (!std::ranges::all_of(tensor.as<float>(), [](float number) { return std::isfinite(number); }))
      return invalid(quote(weights[i].name), " is not finite");
  }
  return {};
}

}  // namespace

// Takes the newest stored model that is accepted.
void Runner::Machine::restore_published() {
  latest_.reset();
  outcome.model_version = -1;
  outcome.model_job_id.clear();
  std::vector<Record> kept = published_.read(true);
  // Mends what a kill has left, and lets a withdrawn model's base go.
  pin_bases(bases_named_in(kept));
  for (Record& stored : kept) {
    if (!latest_) records_.tolerate(load_published(stored).within("a kept model cannot be used"));
    task_ = {};
    loaded_ = {};
    program_tag_.clear();
  }
}

Status Runner::Machine::load_published(Record& stored) {
  RP_TRY(unpack_stored(stored, *client_, task_, program_));
  if (!clear_offer(true)) return invalid(task_.clearance.message);
  program_tag_ = tag_of(*task_.program);
  step_ = Step::kFetch;
  base_.clear();
  const Verdict next = fetch_next();
  if (step_ != Step::kWork) return invalid(next.message.empty() ? "its base is missing" : next.message);
  RP_TRY(accept_model());
  last_ = Tree::Table{{"tag", task_.id}};
  return {};
}

// A new version has the program of the last, and one that comes back may still be stored.
void Runner::Machine::reuse_published_files() {
  for (Record& stored : published_.read(true)) {
    Assignment kept;
    Bytes program;
    if (!unpack_stored(stored, *client_, kept, program).ok()) continue;
    if (tag_of(kept.weights) == tag_of(task_.weights)) task_.payload = std::move(kept.payload);
    if (tag_of(*kept.program) != tag_of(*task_.program)) continue;
    program_ = std::move(program);
    program_tag_ = tag_of(*task_.program);
  }
}

// For a model whose files have all come.
void Runner::Machine::take_model() {
  try {
    Bytes files;
    if (options_.only_fetches) {
      files.reserve(task_.offer.size() + program_.size() + task_.payload.size());
      for (const Bytes* part : {&task_.offer, &program_, &task_.payload}) append_bytes(files, *part);
    }
    const std::string before = text(outcome.model_job_id, outcome.model_version);
    if (const Status accepted = accept_model(); !accepted.ok()) {
      step_ = Step::kFetch;
      return drop_base_if_damaged() ? handle_verdict(fetch_base_again(accepted.error()))
                                    : abandon_model(accepted.error());
    }
    if (!options_.only_fetches) return end(Ending::kFinished, "finished");
    task_.payload = Bytes();
    store_published(files);
    end(Ending::kFinished, before == text(task_.job_id, task_.version) ? kSameModel : kNewModel);
  } catch (const std::bad_alloc&) {
    abandon_model(out_of_memory());
  }
}

// The one way in which a model without a task, fetched or stored, becomes the runner's. If it is refused, the
// one before stays.
Status Runner::Machine::accept_model() {
  RP_TRY(check_signed_files());
  if (!loaded_.model) RP_TRY(load_program());
  Model model = *loaded_.model;
  NamedTensors weights = RP_TRY(protocol::decode_weights(task_.payload, model, loaded_.layout));
  RP_TRY(fit_weights(weights, model, loaded_.layout));
  set_weights(model, loaded_.layout, weights);
  if (const Tree* columns = task_.config.find("columns")) {
    DataDescription agreed = RP_TRY(description_from(*columns).within("its columns"));
    model.data.features = std::move(agreed.features);
    model.data.labels = std::move(agreed.labels);
    RP_TRY(validate(model));
  }
  const Tree* spend = task_.config.find("privacy");
  stamp_privacy(model, spend != nullptr ? *spend : Tree());
  latest_ = {std::move(model), loaded_.layout, job_of_task()};
  outcome.model_version = task_.version;
  outcome.model_job_id = task_.job_id;
  return {};
}

// On a full disk the app still gets the model, and the stored one stays.
void Runner::Machine::store_published(Bytes& files) {
  Tree notes;
  notes["job_id"] = task_.job_id;
  notes["offer_bytes"] = std::ssize(task_.offer);
  if (task_.is_candidate) notes["candidate"] = true;
  if (task_.base) {
    notes["base"] = task_.base->id.sha256;
    pin_bases(bases_named_in(published_.read(false)) + task_.base->id.sha256);
  }
  records_.tolerate(published_.add(std::move(notes), files).within("the model is not kept for offline use"));
  pin_bases(bases_named_in(published_.read(false)));
}

// Keeps these in the cache, which other devices and jobs may share.
void Runner::Machine::pin_bases(const std::string& hashes) {
  bases().pin(key_for_job("published", identity_.credential + options_.job), hashes);
}

// For a reply that offers no model.
void Runner::Machine::end_fetch(const std::string& reason) {
  if (reason == kNoModel && published_.withdraw(task_.job_id)) {
    log(Severity::kInfo, "the model that was offered to a share of devices is withdrawn");
    restore_published();
  }
  end(Ending::kFinished, reason);
}

// For an exchange that failed. A task would be tried for ever.
bool Runner::Machine::gives_up_model(const Verdict& verdict) const {
  if (!options_.only_fetches && (step_ != Step::kFetch || !task_.is_model_only)) return false;
  if (verdict.kind != Verdict::kUnavailable && verdict.kind != Verdict::kMalformed) return true;
  if (!options_.only_fetches) return attempts_ + 1 >= kMaxFinalAttempts;
  return options_.server_timeout == Duration(0) &&
         (attempts_ + 1 >= kMaxFetchAttempts || verdict.wait > kMaxFetchWait);
}

void Runner::Machine::abandon_model(const Error& cause) {
  if (abort.triggered()) return end(Ending::kStopped, "stopped");
  if (options_.only_fetches) return fail(cause.within("the published model was not fetched"));
  warn(cause.within("the job's final version was not fetched"));
  end(Ending::kFinished, "finished");
}

}  // namespace redpoll::sdk
