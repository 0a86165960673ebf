// Opening and checking what a job needs to be served.
#include "services/server/core/package.h"

#include <filesystem>

#include "base/files.h"
#include "base/utf8.h"
#include "device/formats/crc32.h"
#include "device/formats/redpoll/redpoll_file.h"
#include "device/formats/safetensors.h"
#include "device/protocol/payloads.h"
#include "device/task/scoring.h"
#include "device/task/trial.h"
#include "engine/lower/evaluation.h"
#include "host/charset/text_encoding.h"
#include "host/job/access_keys.h"
#include "host/job/device_config.h"
#include "host/job/job_rules.h"
#include "host/job/scores.h"
#include "host/setup/job_data.h"
#include "host/setup/job_setup.h"
#include "services/common/jwt_keys.h"
#include "services/common/secrets.h"
#include "services/server/core/flare_model.h"
#include "services/server/core/signing.h"
#include "services/server/store/job_store.h"

namespace redpoll {
namespace {

constexpr size_t kMaxName = 128;
constexpr size_t kMaxModel = 2'000'000'000;  // bytes, beside the base, which must fit one tensor
// A smaller base stays in the program, where it costs a device no request and no storage of its own.
constexpr uint64_t kMinDetachedBase = 1'000'000;

// A name goes in paths of URLs, where "." and ".." are steps.
Status check_name(const Job& job) {
  const std::string& name = job.name;
  const std::string location = job.location_of("name");
  RP_TRY(check_utf8(name, location));
  if (name.size() > kMaxName)
    return invalid(location, " has ", name.size(), " bytes; the limit is ", kMaxName);
  if (name == "." || name == "..") return invalid(location, " cannot be ", quote(name));
  for (size_t i = 0; i < name.size(); ++i) {
    const auto code = static_cast<unsigned char>(name[i]);
    const bool is_c1 = code == 0xC2 && static_cast<unsigned char>(name[i + 1]) < 0xA0;
    if (code < 0x20 || code == 0x7F || is_c1) return invalid(location, " has a control character");
  }
  return {};
}

Status check_evaluation_is_used(const Job& job) {
  if (job.has("evaluation.every") && job.evaluation.data.empty() && job.evaluation.devices == 0)
    return invalid(job.location_of("evaluation.every"), " has no effect without evaluation.data");
  return {};
}

Status check_definition(const JobDefinition& definition) {
  const Job& job = definition.job;
  RP_TRY(check_name(job));
  RP_TRY(check_device_config(job));
  RP_TRY(check_protection_for_serving(job));
  RP_TRY(check_evaluation_is_used(job));
  if (!job.serving.jwt_key.empty() || !definition.jwt_keys.empty())
    RP_TRY(read_pem_keys(definition.jwt_keys).within(job.location_of("devices.jwt_key")));
  if ((!job.serving.jwks.empty() && !is_key_url(job.serving.jwks)) || !definition.jwks.empty())
    RP_TRY(read_key_set(definition.jwks).within(job.location_of("devices.jwks")));
  return {};
}

Status check_steps(const JobPackage& package) {
  const Job& job = package.definition.job;
  const Model& model = *package.model;
  const std::vector<Shape> batch = example_batch(model, package.local.batching.batch_size);
  RP_TRY(describe_step(model, corrected_optimizer(package.local), batch).within(job.model));
  if (job.evaluation.devices > 0)
    RP_TRY(lower::check_can_evaluate(model).within(job.location_of("evaluation.devices")));
  return {};
}

Status check_scoring(const JobPackage& package, const CustomMetrics& metrics) {
  const Job& job = package.definition.job;
  RP_TRY(check_custom_metrics(job, metrics, package.evaluation != nullptr));
  RoundRecord trial;
  if (package.evaluation) {
    Trainer trainer = RP_TRY(Trainer::create(package.model));
    Score& score = trial.score.emplace();
    score = RP_TRY(score_evaluation_batch(trainer, *package.evaluation, 0, 0, job.evaluation.top_k));
    // One batch may hold only one of two classes.
    score.pairs = static_cast<double>(score.positives.size() + score.negatives.size());
    trial.custom = RP_TRY(
        score_by_custom_metrics(job, metrics, trainer, {&package.evaluation, 1}, parts_in_turn(trainer, {})));
  }
  return check_metrics_exist(job, trial.metrics());
}

Status check_by_trial(const JobPackage& package, const CustomMetrics& metrics = {}) {
  RP_TRY(check_steps(package));
  RP_TRY(check_scoring(package, metrics));
  return check_flare_job(package);
}

// The sum was sized for the rounds that the job began with.
Status check_sum_has_room(const JobPackage& submitted, int64_t updates) {
  Job larger = submitted.definition.job;
  const int64_t planned = std::exchange(larger.federation.updates_per_round, updates);
  if (updates <= planned) return {};
  if (const std::optional<PrivacyPlan>& plan = submitted.aggregation.privacy) {
    larger.privacy.epsilon.reset();
    larger.privacy.noise_multiplier = plan->noise_multiplier;
    larger.privacy.max_participations = plan->limits.max_rounds;
    larger.privacy.min_separation = plan->limits.separation;
  }
  const Aggregation needed = RP_TRY(plan_aggregation(larger, *submitted.model, submitted.layout, 0));
  if (needed.terms.masking.ring_bits <= submitted.aggregation.terms.masking.ring_bits) return {};
  return invalid("federation.updates_per_round is ", updates,
                 ", but this job's masked and compressed updates have room for sums of about ", planned,
                 "; for larger rounds, submit a new job");
}

Result<JobDefinition> read_secrets(const Job& job) {
  JobDefinition definition{job};
  const ServingSettings& serving = job.serving;
  if (serving.access == DeviceAccess::kOpen) {
    // An override may have made the job open, which takes the effect of these away.
    definition.job.serving.token_file.clear();
    definition.job.serving.jwt_key.clear();
    definition.job.serving.jwks.clear();
    return definition;
  }
  if (!serving.token_file.empty()) {
    const std::string location = job.location_of("devices.token_file");
    const std::string token = RP_TRY(read_token_file(serving.token_file).within(location));
    RP_TRY(check_enrolment_token(token).within(location, ": ", serving.token_file));
    definition.token_hash = hash_secret(token);
  }
  if (!serving.jwt_key.empty()) {
    const std::string location = job.location_of("devices.jwt_key");
    const Bytes keys = RP_TRY(read_file(serving.jwt_key, kMaxTreeText).within(location));
    definition.jwt_keys = RP_TRY(decode_text(std::string(as_text(keys))).within(location));
    if (definition.jwt_keys.find("PRIVATE KEY") != std::string::npos) {
      return invalid(location, ": ", serving.jwt_key,
                     " holds a private key, which a server must not keep; give it only the public one");
    }
  }
  if (!serving.jwks.empty() && !is_key_url(serving.jwks)) {
    definition.jwks = RP_TRY(read_key_set_file(serving.jwks).within(job.location_of("devices.jwks"))).json;
    std::error_code ignored;
    definition.jwks_path = std::filesystem::absolute(serving.jwks, ignored).string();
  }
  return definition;
}

Status check_model_size(size_t bytes) {
  if (bytes > kMaxModel)
    return unsupported("the model has ", bytes, " bytes beside its base; the limit is ", kMaxModel);
  return {};
}

size_t bytes_of_state(const Model& model) {
  size_t bytes = 0;
  for (const StateTensor& tensor : model.state) bytes += tensor.in_base() ? 0 : tensor.value.bytes().size();
  return bytes;
}

// Empty for a base that is not to be detached.
Result<std::string> base_hash(const Model& model) {
  const Pieces base = base_pieces(model);
  if (total_size(base) < kMinDetachedBase) return "";
  std::string hash = sha256_of_pieces(base);
  RP_TRY(validate(BaseId{hash, static_cast<int64_t>(total_size(base))}));
  return hash;
}

// The name often comes from the file's, and a file may be renamed.
Result<std::string> model_hash(Model model) {
  model.name.clear();
  const Pieces file = redpoll_pieces(model);
  RP_TRY(check_model_size(total_size(file) - total_size(base_pieces(model))));
  return sha256_of_pieces(file);
}

std::string evaluation_hash(const std::shared_ptr<const Dataset>& dataset) {
  return dataset ? sha256_hex(write_safetensors(columns_of(*dataset))) : "";
}

// A new job has today's defaults, whichever release packaged it.
Status upgrade(JobPackage& package) {
  Job& job = package.definition.job;
  if (job.privacy.is_on) {
    return unsupported(
        "an earlier release of Redpoll packaged this private job, and may have left out what its first "
        "weights have spent, or taken names from its training data; submit it with the server's release");
  }
  job = RP_TRY(in_format(job, kJobFormat));
  package.aggregation = RP_TRY(plan_aggregation(job, *package.model, package.layout, stated_devices(job)));
  return {};
}

Status check_received(JobPackage& package) {
  const JobDefinition& definition = package.definition;
  RP_TRY(check_definition(definition));
  const bool has_token = !definition.job.serving.token_file.empty();
  if (has_token ? !is_sha256(definition.token_hash) : !definition.token_hash.empty())
    return invalid("damaged: the package's token does not go with its job");
  if (RP_TRY(model_hash(*package.model)) != definition.model_sha256)
    return invalid("damaged: the package's model does not have the hash that it states");
  if (package.base() && RP_TRY(base_hash(*package.model)) != definition.base_sha256)
    return invalid("damaged: the package's base does not have the hash that it states");
  if (evaluation_hash(package.evaluation) != definition.evaluation_sha256)
    return invalid("damaged: the package's evaluation data does not have the hash that it states");
  // A job of no keys changes nothing in a model, and so only checks it.
  package.model = RP_TRY(prepare_model(Job(), *package.model));
  if (package.evaluation) {
    if (package.evaluation->size() == 0) return invalid("the evaluation data has no examples");
    Trainer trainer = RP_TRY(Trainer::create(package.model));
    RP_TRY(check_examples_by_trial(trainer, {&package.evaluation, 1}));
  }
  return check_by_trial(package);
}

}  // namespace

Result<JobPackage> package_job(const Job& job, const Strategy* strategy, std::optional<Model> model,
                               const CustomMetrics& metrics) {
  RP_TRY(check_strategy_is_given(job, strategy));
  if (job.strategy.has("select")) {
    return invalid(
        "the strategy ", quote(job.strategy.name),
        " has `select`, which only a simulation can run: a server has no list of devices to choose "
        "from, as they ask for tasks when they are free. [devices.require] keeps some out");
  }
  JobPackage package{RP_TRY(read_secrets(job))};
  JobDefinition& definition = package.definition;
  if (const std::string& path = job.serving.signature; !path.empty())
    definition.signatures = RP_TRY(read_signature_file(path).within(job.location_of("devices.signature")));
  RP_TRY(check_definition(definition));
  package.model = RP_TRY(prepare_model(job, std::move(model), strategy));
  // Before a trial takes several times as much memory.
  RP_TRY(check_model_size(bytes_of_state(*package.model)).within(job.model));
  RP_TRY(describe_for_serving(job, package.model));
  package.layout = RP_TRY(find_update_layout(*package.model));
  package.aggregation = RP_TRY(plan_aggregation(job, *package.model, package.layout, stated_devices(job)));
  package.local = RP_TRY(local_training(job, *package.model));
  if (!job.evaluation.data.empty()) {
    Trainer trainer = RP_TRY(Trainer::create(package.model).within(job.model));
    package.evaluation = RP_TRY(load_evaluation_data(job, trainer)).dataset;
  }
  RP_TRY(check_by_trial(package, metrics));
  definition.base_sha256 = RP_TRY(base_hash(*package.model).within(job.model));
  if (!job.serving.base_url.empty() && !package.base()) {
    return invalid(job.location_of("devices.base_url"),
                   " has no effect, since the model's base has less than ", kMinDetachedBase, " bytes");
  }
  definition.model_sha256 = RP_TRY(model_hash(*package.model));
  definition.evaluation_sha256 = evaluation_hash(package.evaluation);
  // What is stored must open again after a restart.
  RP_TRY(decode_definition(encode_definition(definition)).within("the job cannot be stored"));
  return package;
}

Status check_changed_job(const JobPackage& submitted, const Job& before, const Job& wanted,
                         const CustomMetrics& metrics) {
  JobPackage package = submitted;
  package.definition.job = wanted;
  RP_TRY(check_evaluation_is_used(wanted));
  RP_TRY(check_device_config(wanted));
  package.local = RP_TRY(local_training(wanted, *package.model));
  RP_TRY(check_steps(package));
  RP_TRY(check_sum_has_room(submitted, wanted.federation.updates_per_round));
  // A server that lacks the job's own metrics can still change its other keys.
  const auto aims_of = [](const Job& job) {
    return std::tie(job.evaluation.target, job.evaluation.target_metric, job.evaluation.best_metric);
  };
  return aims_of(before) == aims_of(wanted) ? Status() : check_scoring(package, metrics);
}

Result<JobPackage> accept_package(ByteView bytes, const SharedBytes& base) {
  JobPackage package = RP_TRY(read_package(bytes, base));
  package.definition.jwks_path.clear();  // which is on another machine
  RP_TRY(check_strategy_is_given(package.definition.job, nullptr));
  if (package.definition.job.format < kJobFormat) RP_TRY(upgrade(package));
  RP_TRY(check_received(package));
  return package;
}

std::optional<BaseId> JobPackage::base() const {
  if (definition.base_sha256.empty()) return std::nullopt;
  return BaseId{definition.base_sha256, static_cast<int64_t>(total_size(base_pieces(*model)))};
}

const ProgramFile& JobAssets::program(bool whole) const {
  const std::lock_guard lock(mutex_);
  whole = whole || package.definition.base_sha256.empty();
  std::optional<ProgramFile>& file = programs_[whole ? 1 : 0];
  if (file) return *file;
  Pieces pieces =
      protocol::program_pieces(*package.model, package.layout, whole ? std::nullopt : package.base());
  // One piece is the quickest to send, but the base is never copied.
  const bool is_small = !whole || !package.base();
  if (is_small) pieces = {piece_of(joined(pieces))};
  std::string sha256 = is_small ? sha256_of_pieces(pieces) : "";
  const uint32_t crc32 = crc32_of_pieces(pieces);
  return file.emplace(ProgramFile{owned_by(package.model, std::move(pieces)), crc32, std::move(sha256)});
}

JobPackage with_first_weights_on_disk(JobPackage package, const Bases& bases) {
  if (package.layout.bytes() < kTooLargeForSpares) return package;
  static constexpr std::array<std::byte, kSlackBytes> kPadding{};
  Model model = *package.model;
  Pieces pieces;
  for (const UpdatePart& part : package.layout.parts) {
    const SharedBytes& weights = pieces.emplace_back(piece_of(model.state[part.state_index].value));
    pieces.push_back({ByteView(kPadding).subspan(weights.view.size() % kSlackBytes)});
  }
  Result<SharedBytes> file = bases.map_unnamed(pieces);
  if (!file.ok()) return package;
  for (size_t i = 0; i < package.layout.parts.size(); ++i) {
    Tensor& tensor = model.state[package.layout.parts[i].state_index].value;
    const size_t size = pieces[2 * i].view.size();
    tensor = Tensor::sharing(tensor.dtype(), tensor.shape(), {file->view.first(size), file->owner, true});
    file->view = file->view.subspan(size + pieces[2 * i + 1].view.size());
  }
  package.model = std::make_shared<const Model>(std::move(model));
  return package;
}

std::shared_ptr<const JobAssets> assets_of(JobPackage package) {
  auto assets = std::make_shared<const JobAssets>(std::move(package));
  assets->program(false);  // so that a lack of memory shows now
  return assets;
}

Result<Model> model_with_weights(const JobAssets& assets, ByteView weights_file,
                                 const std::shared_ptr<const Bytes>& owner) {
  Model model = *assets.package.model;
  set_weights(model, assets.package.layout, RP_TRY(weights_in(weights_file, assets.package.layout, owner)));
  return model;
}

std::vector<std::string> definition_differences(const JobDefinition& before, const JobDefinition& now) {
  std::vector<std::string> differences = job_differences(before.job, now.job);
  const auto compare = [&](const char* what, const std::string& was, const std::string& is) {
    if (was == is) return;
    const char* change = is.empty() ? " was removed" : " differs";
    differences.push_back(text(what, was.empty() ? " was added" : change));
  };
  compare("the model, with its first weights,", before.model_sha256, now.model_sha256);
  compare("the evaluation data", before.evaluation_sha256, now.evaluation_sha256);
  return differences;
}

}  // namespace redpoll
