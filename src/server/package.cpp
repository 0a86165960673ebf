// A package is a safetensors file:
//   redpoll_package        the format's version, as one int64
//   definition, model      JSON and a .redpoll file, as bytes
//   data.N, target.N       the evaluation data's columns; "pixels" stands for "data" in a column of those
#include "server/package.h"

#include <algorithm>

#include "base/files.h"
#include "device/scoring.h"
#include "device/trial.h"
#include "federation/device_config.h"
#include "federation/job_setup.h"
#include "formats/redpoll_file.h"
#include "formats/safetensors.h"
#include "program/utf8.h"
#include "server/access/jwt.h"
#include "server/access/secrets.h"
#include "server/admin/tokens.h"
#include "server/flare/device_model.h"

namespace redpoll {
namespace {

constexpr int64_t kFormat = 1;
constexpr const char* kFormatName = "redpoll_package";
constexpr size_t kMaxName = 128;
constexpr size_t kMaxModel = 2'000'000'000;  // bytes, which must fit one tensor
constexpr size_t kMaxDefinition = 1 << 20;

// A name goes in paths of URLs, where "." and ".." are steps.
Status check_name(const Job& job) {
  const std::string& name = job.name;
  const std::string place = job.place_of("name");
  RP_TRY(check_utf8(name, place));
  if (name.size() > kMaxName) return invalid(place, " has ", name.size(), " bytes; the limit is ", kMaxName);
  if (name == "." || name == "..") return invalid(place, " cannot be ", quote(name));
  for (size_t i = 0; i < name.size(); ++i) {
    const auto code = static_cast<unsigned char>(name[i]);
    const bool is_c1 = code == 0xC2 && static_cast<unsigned char>(name[i + 1]) < 0xA0;
    if (code < 0x20 || code == 0x7F || is_c1) return invalid(place, " has a control character");
  }
  return {};
}

Status check_definition(const JobDefinition& definition) {
  const Job& job = definition.job;
  RP_TRY(check_name(job));
  RP_TRY(check_device_config(job));
  if (job.has("evaluation.every") && job.evaluation.data.empty() && job.evaluation.devices == 0) {
    return invalid(job.place_of("evaluation.every"), " has no effect without evaluation.data");
  }
  if (!job.serving.jwt_key.empty() || !definition.jwt_keys.empty()) {
    const std::string& audience = job.serving.jwt_audience.empty() ? job.name : job.serving.jwt_audience;
    RP_TRY(JwtVerifier::create(definition.jwt_keys, job.serving.jwt_issuer, audience)
               .within(job.place_of("devices.jwt_key")));
  }
  return {};
}

Status check_by_trial(const JobPackage& package) {
  const Job& job = package.definition.job;
  const Model& model = *package.model;
  const std::vector<Shape> batch = example_batch(model, package.local.batching.batch_size);
  RP_TRY(describe_step(model, package.local.optimizer, batch).within(job.model));
  if (package.evaluation) {
    Trainer trainer = RP_TRY(Trainer::create(package.model));
    RP_TRY(score_evaluation_batch(trainer, *package.evaluation, 0, 0));
  }
  return check_flare_job(package);
}

Result<JobDefinition> read_secrets(const Job& job) {
  JobDefinition definition{job};
  const ServingSettings& serving = job.serving;
  if (serving.access == "open") {
    // An override may have made the job open, which takes the effect of these away.
    definition.job.serving.token_file.clear();
    definition.job.serving.jwt_key.clear();
    return definition;
  }
  if (!serving.token_file.empty()) {
    const std::string place = job.place_of("devices.token_file");
    const std::string token = RP_TRY(read_token_file(serving.token_file).within(place));
    RP_TRY(check_enrolment_token(token).within(place, ": ", serving.token_file));
    definition.token_hash = hash_secret(token);
  }
  if (!serving.jwt_key.empty()) {
    const Bytes keys =
        RP_TRY(read_file(serving.jwt_key, kMaxTreeText).within(job.place_of("devices.jwt_key")));
    definition.jwt_keys = as_text(keys);
    if (definition.jwt_keys.find("PRIVATE KEY") != std::string::npos) {
      return invalid(job.place_of("devices.jwt_key"), ": ", serving.jwt_key,
                     " holds a private key, which a server must not keep; give it only the public one");
    }
  }
  return definition;
}

// A simulation takes a table's columns in the order of its training data, so a server does too if that data
// is at hand.
Result<std::shared_ptr<const Dataset>> read_evaluation(const Job& job, Trainer& trainer) {
  LoadedData alone = RP_TRY(load_evaluation_data(job, {}, trainer));
  if (alone.feature_names.empty() || job.simulation.data.empty()) return std::move(alone.dataset);
  const Result<LoadedData> training = load_data({job.simulation.data, job.data});
  if (!training.ok() || training->feature_names == alone.feature_names) return std::move(alone.dataset);
  return RP_TRY(load_evaluation_data(job, *training, trainer)).dataset;
}

// The name often comes from the file's, and a file may be renamed.
Result<std::string> model_hash(Model model) {
  model.name.clear();
  const Bytes file = write_redpoll(model);
  if (file.size() > kMaxModel)
    return unsupported("the model has ", file.size(), " bytes; the limit is ", kMaxModel);
  return sha256_hex(file);
}

NamedTensors columns_of(const Dataset& dataset) {
  const DataLayout& layout = dataset.layout();
  NamedTensors columns;
  for (size_t i = 0; i < layout.columns.size(); ++i) {
    const ColumnSpec& column = layout.columns[i];
    std::string name = i < layout.data_count ? text(column.pixels ? "pixels." : "data.", i)
                                             : text("target.", i - layout.data_count);
    columns.push_back({std::move(name), read_column(dataset, i, column.dtype).value()});
  }
  return columns;
}

std::string evaluation_hash(const std::shared_ptr<const Dataset>& dataset) {
  return dataset ? sha256_hex(write_safetensors(columns_of(*dataset))) : "";
}

Tensor tensor_of(ByteView bytes) {
  Tensor tensor(DType::kUInt8, {std::ssize(bytes)});
  std::ranges::copy(bytes, tensor.bytes().begin());
  return tensor;
}

std::optional<Tensor> take(NamedTensors& parts, const std::string& name) {
  const auto found = std::ranges::find(parts, name, &NamedTensor::name);
  if (found == parts.end()) return std::nullopt;
  Tensor tensor = std::move(found->tensor);
  parts.erase(found);
  return tensor;
}

Result<Tensor> take_needed(NamedTensors& parts, const std::string& name) {
  std::optional<Tensor> tensor = take(parts, name);
  if (!tensor) return invalid("this is not a job's package: it has no ", quote(name));
  return std::move(*tensor);
}

Status check_format(NamedTensors& parts) {
  const Tensor format = RP_TRY(take_needed(parts, kFormatName));
  if (format == Tensor::of<int64_t>({}, {kFormat})) return {};
  return unsupported("the job was packaged by a later release of Redpoll than this one");
}

Result<std::shared_ptr<const Dataset>> take_evaluation(NamedTensors& parts, const Job& job) {
  constexpr size_t kMaxColumns = 1024;
  if (job.evaluation.data.empty()) return std::shared_ptr<const Dataset>();
  Examples examples{.name = job.evaluation.data};
  for (size_t i = 0; i < kMaxColumns; ++i) {
    if (std::optional<Tensor> pixels = take(parts, text("pixels.", i))) {
      if (pixels->dtype() != DType::kUInt8) return invalid("damaged: the package's pixels are not bytes");
      examples.data.push_back({std::move(*pixels), true});
    } else if (std::optional<Tensor> values = take(parts, text("data.", i))) {
      examples.data.push_back({std::move(*values)});
    } else {
      break;
    }
  }
  for (size_t i = 0; i < kMaxColumns; ++i) {
    std::optional<Tensor> values = take(parts, text("target.", i));
    if (!values) break;
    examples.targets.push_back({std::move(*values)});
  }
  return dataset_in_memory(std::move(examples));
}

bool is_hash(std::string_view letters) {
  constexpr size_t kDigits = 64;
  return letters.size() == kDigits && letters.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

Status check_received(JobPackage& package) {
  const JobDefinition& definition = package.definition;
  RP_TRY(check_definition(definition));
  const bool has_token = !definition.job.serving.token_file.empty();
  if (has_token ? !is_hash(definition.token_hash) : !definition.token_hash.empty())
    return invalid("damaged: the package's token does not go with its job");
  if (RP_TRY(model_hash(*package.model)) != definition.model_sha256 ||
      evaluation_hash(package.evaluation) != definition.evaluation_sha256) {
    return invalid("damaged: the package's model or data does not have the hash that it states");
  }
  // A job of no keys changes nothing in a model, and so only checks it.
  package.model = RP_TRY(prepare_model(Job(), *package.model));
  Trainer trainer = RP_TRY(Trainer::create(package.model));
  if (package.evaluation) {
    if (package.evaluation->size() == 0) return invalid("the evaluation data has no examples");
    RP_TRY(check_examples_by_trial(trainer, {&package.evaluation, 1}));
  }
  return check_by_trial(package);
}

}  // namespace

Result<JobPackage> package_job(const Job& job) {
  JobPackage package{RP_TRY(read_secrets(job))};
  JobDefinition& definition = package.definition;
  RP_TRY(check_definition(definition));
  package.model = RP_TRY(prepare_model(job));
  package.layout = RP_TRY(find_update_layout(*package.model));
  package.local = RP_TRY(local_training(job, *package.model));
  if (!job.evaluation.data.empty()) {
    Trainer trainer = RP_TRY(Trainer::create(package.model).within(job.model));
    package.evaluation = RP_TRY(read_evaluation(job, trainer));
  }
  RP_TRY(check_by_trial(package));
  definition.model_sha256 = RP_TRY(model_hash(*package.model));
  definition.evaluation_sha256 = evaluation_hash(package.evaluation);
  // What is stored must open again after a restart.
  RP_TRY(decode_definition(encode_definition(definition)).within("the job cannot be stored"));
  return package;
}

Bytes encode_package(const JobPackage& package) {
  NamedTensors parts = package.evaluation ? columns_of(*package.evaluation) : NamedTensors();
  parts.push_back({kFormatName, Tensor::of<int64_t>({}, {kFormat})});
  parts.push_back({"definition", tensor_of(bytes_of(encode_definition(package.definition)))});
  parts.push_back({"model", tensor_of(write_redpoll(*package.model))});
  return write_safetensors(parts);
}

Result<JobPackage> decode_package(ByteView bytes, bool check) {
  NamedTensors parts = RP_TRY(read_safetensors(bytes).within("this is not a job's package"));
  RP_TRY(check_format(parts));
  const Tensor definition = RP_TRY(take_needed(parts, "definition"));
  JobPackage package{RP_TRY(decode_definition(as_text(definition.bytes())))};
  const Job& job = package.definition.job;
  Tensor model = RP_TRY(take_needed(parts, "model"));
  package.model = std::make_shared<const Model>(RP_TRY(read_redpoll(model.bytes()).within(job.model)));
  model = {};
  package.evaluation = RP_TRY(take_evaluation(parts, job));
  if (!parts.empty()) return unsupported("the package has an unknown part, ", quote(parts[0].name));
  if (!has_loss(*package.model)) return invalid("the package's model has no loss");
  package.layout = RP_TRY(find_update_layout(*package.model));
  package.local = RP_TRY(local_training(job, *package.model));
  if (check) RP_TRY(check_received(package));
  return package;
}

std::string encode_definition(const JobDefinition& definition) {
  return to_json(Tree::Table{{"format", kFormat},
                             {"job", tree_of(definition.job)},
                             {"model_sha256", definition.model_sha256},
                             {"evaluation_sha256", definition.evaluation_sha256},
                             {"jwt_keys", definition.jwt_keys},
                             {"token_hash", definition.token_hash}});
}

Result<JobDefinition> decode_definition(std::string_view json) {
  const Tree tree = RP_TRY(parse_json(json, kMaxDefinition));
  const auto* format = tree.find_as<int64_t>("format");
  const Tree* job = tree.find("job");
  if (format == nullptr || job == nullptr) return invalid("damaged: this is not a job's definition");
  if (*format != kFormat)
    return unsupported("the job was defined by a later release of Redpoll than this one");
  JobDefinition definition{RP_TRY(job_from_tree(*job, {}))};
  for (const auto& [key, field] :
       {std::pair{"model_sha256", &definition.model_sha256},
        std::pair{"evaluation_sha256", &definition.evaluation_sha256},
        std::pair{"jwt_keys", &definition.jwt_keys}, std::pair{"token_hash", &definition.token_hash}}) {
    const auto* words = tree.find_as<std::string>(key);
    if (words == nullptr) return invalid("damaged: the job's definition has no ", key);
    *field = *words;
  }
  return definition;
}

std::vector<std::string> definition_differences(const JobDefinition& before, const JobDefinition& now) {
  std::vector<std::string> differences = job_differences(before.job, now.job);
  const auto compare = [&](const char* what, const std::string& was, const std::string& is) {
    if (was != is)
      differences.push_back(text(what, was.empty()  ? " was added"
                                       : is.empty() ? " was removed"
                                                    : " differs"));
  };
  compare("the model, with its first weights,", before.model_sha256, now.model_sha256);
  compare("the evaluation data", before.evaluation_sha256, now.evaluation_sha256);
  return differences;
}

}  // namespace redpoll
