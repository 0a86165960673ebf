// Writing and reading a package's bytes.
#include "services/server/core/package.h"

#include <algorithm>

#include "device/data/texts/sequences.h"
#include "device/formats/redpoll/redpoll_file.h"
#include "device/formats/safetensors.h"
#include "host/setup/job_setup.h"

namespace redpoll {
namespace {

constexpr int64_t kFormat = 1;
constexpr const char* kFormatName = "redpoll_package";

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

// Texts are stored as their tokens, without padding.
void add_sequences(const Dataset& dataset, NamedTensors& parts) {
  Sequences all;
  for (int64_t row = 0; row < dataset.size(); ++row) {
    const Sequence sequence = dataset.sequence(row);
    all.ids.insert(all.ids.end(), sequence.ids.begin(), sequence.ids.end());
    all.close(static_cast<size_t>(sequence.prompt));
  }
  const auto add = [&]<class T>(const char* name, const std::vector<T>& numbers) {
    const Shape shape{std::ssize(numbers)};
    parts.push_back({name, Tensor(TensorView{dtype_of<T>(), shape, numbers.data()})});
  };
  add("text.ids", all.ids);
  add("text.ends", all.ends);
  add("text.prompts", all.prompts);
}

template <class T>
Status take_numbers(NamedTensors& parts, const std::string& name, std::vector<T>& numbers) {
  const Tensor tensor = RP_TRY(take_needed(parts, name));
  if (tensor.dtype() != dtype_of<T>())
    return invalid("damaged: the package's ", quote(name), " has the wrong type");
  numbers.assign(tensor.as<T>().begin(), tensor.as<T>().end());
  return {};
}

Result<std::shared_ptr<const Dataset>> take_sequences(NamedTensors& parts, const Model& model,
                                                      Examples rest) {
  Sequences all;
  RP_TRY(take_numbers(parts, "text.ids", all.ids));
  RP_TRY(take_numbers(parts, "text.ends", all.ends));
  RP_TRY(take_numbers(parts, "text.prompts", all.prompts));
  return checked_sequence_dataset(model, std::move(all), std::move(rest.targets), rest.name)
      .within("damaged: the package's texts");
}

Result<std::shared_ptr<const Dataset>> take_evaluation(NamedTensors& parts, const Job& job,
                                                       const Model& model) {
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
  if (find_tensor(parts, "text.ids") != nullptr) return take_sequences(parts, model, std::move(examples));
  return dataset_in_memory(std::move(examples));
}

}  // namespace

NamedTensors columns_of(const Dataset& dataset) {
  const DataLayout& layout = dataset.layout();
  NamedTensors columns;
  if (layout.sequences) add_sequences(dataset, columns);
  for (size_t i = 0; i < layout.columns.size(); ++i) {
    const ColumnSpec& column = layout.columns[i];
    if (column.tokens) continue;
    std::string name = i < layout.data_count ? text(column.pixels ? "pixels." : "data.", i)
                                             : text("target.", i - layout.data_count);
    columns.push_back({std::move(name), read_column(dataset, i, column.dtype).value()});
  }
  return columns;
}

Bytes encode_package(const JobPackage& package) {
  NamedTensors parts = package.evaluation ? columns_of(*package.evaluation) : NamedTensors();
  parts.push_back({kFormatName, Tensor::of<int64_t>({}, {kFormat})});
  parts.push_back({"definition", tensor_of(bytes_of(encode_definition(package.definition)))});
  parts.push_back({"model", tensor_of(write_redpoll(*package.model, {.base = package.base()}))});
  return write_safetensors(parts);
}

Result<JobDefinition> definition_in_package(ByteView bytes) {
  const SafetensorsView content = RP_TRY(view_safetensors(bytes));
  const auto found = std::ranges::find(content.tensors, "definition", &SafetensorsView::Item::name);
  return decode_definition(found != content.tensors.end() ? as_text(found->bytes) : "");
}

Result<JobPackage> read_package(ByteView bytes, const SharedBytes& base) {
  NamedTensors parts = RP_TRY(read_safetensors(bytes).within("this is not a job's package"));
  RP_TRY(check_format(parts));
  const Tensor definition = RP_TRY(take_needed(parts, "definition"));
  JobPackage package{RP_TRY(decode_definition(as_text(definition.bytes())))};
  const Job& job = package.definition.job;
  Tensor model = RP_TRY(take_needed(parts, "model"));
  const auto find_base = [&](const BaseId& id) -> Result<Pieces> {
    if (id.sha256 == package.definition.base_sha256 && base.owner != nullptr) return Pieces{base};
    return invalid("damaged: the package's model and its definition do not name the same base");
  };
  Model read = RP_TRY(read_mapped_redpoll({model.bytes()}, find_base).within(job.model));
  model = {};
  // Each version is a copy of the model with other weights, which should cost nothing.
  for (StateTensor& state : read.state) state.value.share();
  package.model = std::make_shared<const Model>(std::move(read));
  package.evaluation = RP_TRY(take_evaluation(parts, job, *package.model));
  if (!parts.empty()) return unsupported("the package has an unknown part, ", quote(parts[0].name));
  if (!has_loss(*package.model)) return invalid("the package's model has no loss");
  package.layout = RP_TRY(find_update_layout(*package.model));
  package.aggregation = RP_TRY(plan_aggregation(job, *package.model, package.layout, stated_devices(job)));
  package.local = RP_TRY(local_training(job, *package.model));
  return package;
}

}  // namespace redpoll
