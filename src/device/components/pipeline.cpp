#include "device/components/pipeline.h"

#include <algorithm>
#include <cmath>

#include "device/components/trainer.h"
#include "device/protocol/json_messages.h"
#include "device/task/task.h"
#include "device/update/fault.h"

namespace redpoll::sdk {
namespace {

using Filters = std::span<const std::shared_ptr<Filter>>;

Status apply(Filters apps, Filters jobs, const char* way, Dxo& dxo, Context& context,
             const AbortSignal& abort) {
  for (const Filters* filters : {&apps, &jobs}) {
    for (size_t i = 0; i < filters->size(); ++i) {
      RP_TRY((*filters)[i]
                 ->filter(dxo, context, abort)
                 .within(filters == &apps ? "the app's " : "the job's ", way, " filter ", i + 1));
      RP_TRY(check_may_go_on(context, abort));
    }
  }
  return {};
}

Tree time_of(const PipelineHost& host) {
  return Tree::Table{{"time", static_cast<double>(host.now().count()) / 1000}};
}

// Puts `tensors` in the order of `wanted`, whose names and shapes they must have.
Status conform(NamedTensors& tensors, const NamedTensors& wanted) {
  for (size_t i = 0; i < wanted.size(); ++i) {
    const auto& [name, like] = wanted[i];
    const auto position = tensors.begin() + static_cast<ptrdiff_t>(i);
    const auto found = std::ranges::find(position, tensors.end(), name, &NamedTensor::name);
    if (found == tensors.end()) return invalid("the result lacks ", quote(name));
    if (found->tensor.shape() != like.shape())
      return invalid("the result's ", quote(name), " has shape ", found->tensor.shape(), ", and not ",
                     like.shape());
    const DType dtype = is_floating(like.dtype()) ? DType::kFloat32 : DType::kInt64;
    if (found->tensor.dtype() != dtype) found->tensor = Tensor(found->tensor.view(), dtype);
    std::iter_swap(position, found);
  }
  if (tensors.size() > wanted.size())
    return invalid("the result has ", quote(tensors.back().name), ", which the task does not");
  return {};
}

Status to_difference(Dxo& result, const Dxo& task) {
  if (result.kind != kModel && result.kind != kModelDiff)
    return invalid("the result is of kind ", quote(result.kind), ", and not 'model' or 'model_diff'");
  if (task.weights.empty()) return invalid("a filter left the task without weights");
  if (result.buffers.empty()) result.buffers = task.buffers;
  RP_TRY(conform(result.weights, task.weights));
  RP_TRY(conform(result.buffers, task.buffers));
  for (size_t i = 0; i < task.weights.size(); ++i) {
    Tensor& weight = result.weights[i].tensor;
    if (weight.dtype() != DType::kFloat32)
      return invalid("a filter made ", quote(task.weights[i].name), " integers");
    if (result.kind == kModel) subtract(weight, task.weights[i].tensor);
  }
  result.kind = kModelDiff;
  return {};
}

}  // namespace

Status configure(Context& context, const Tree& config, const Assembly& assembly) {
  if (!assembly.executor_for(context.task_name))
    return unsupported("there is no executor for the task ", quote(context.task_name));
  if (const Tree* settings = config.find("data")) context.data_settings = *settings;
  if (const auto* top_k = config.find_as<int64_t>("top_k")) context.top_k = *top_k;
  context.components = assembly.components;
  context.handlers.insert(context.handlers.end(), assembly.handlers.begin(), assembly.handlers.end());
  return {};
}

Dxo task_dxo(NamedTensors weights, const UpdateLayout& layout, int64_t version, const LocalTraining& local) {
  Dxo dxo{kModel};
  for (size_t i = 0; i < weights.size(); ++i)
    (layout.parts[i].kind == PartKind::kDifference ? dxo.weights : dxo.buffers)
        .push_back(std::move(weights[i]));
  Tree::Table parameters{{"learning_rate", local.optimizer.rate()},
                         {"batch_size", local.batching.batch_size},
                         {"num_epochs", local.epochs}};
  dxo.meta = Tree::Table{{"model_version", version}, {"params", std::move(parameters)}};
  return dxo;
}

Result<Dxo> run_pipeline(Dxo& task, Context& context, const Assembly& assembly, const PipelineHost& host,
                         const AbortSignal& abort) {
  RP_TRY(check_may_go_on(context, abort));
  RP_TRY(apply(host.in_filters, assembly.in_filters, "inbound", task, context, abort));
  RP_TRY(context.fire({kBeforeTrain, time_of(host)}, abort));
  Dxo result = RP_TRY(assembly.executor_for(context.task_name)->execute(task, context, abort));
  RP_TRY(context.fire({kAfterTrain, time_of(host), &result}, abort));
  RP_TRY(check_may_go_on(context, abort));
  RP_TRY(apply(host.out_filters, assembly.out_filters, "outbound", result, context, abort));
  if (context.task_name != "evaluate") {
    RP_TRY(to_difference(result, task));
  } else if (result.kind != kMetrics) {
    return invalid("the evaluation's result is of kind ", quote(result.kind), ", and not 'metrics'");
  }
  return result;
}

Result<Score> score_before_training(Dxo& task, Context context, const Assembly& assembly,
                                    const PipelineHost& host, const AbortSignal& abort) {
  context.task_name = "evaluate";
  if (!assembly.executor_for(context.task_name)) return Score();
  // Only filters change a task, and a copy of the weights takes memory.
  const bool is_filtered = !host.in_filters.empty() || !assembly.in_filters.empty();
  Dxo copy = is_filtered ? task : Dxo();
  return score_in(RP_TRY(run_pipeline(is_filtered ? copy : task, context, assembly, host, abort)));
}

Status check_finite(const Dxo& result, const NamedTensors& start) {
  const auto* loss = result.meta.find_as<double>("loss");
  if (loss != nullptr && !std::isfinite(*loss)) return invalid("training diverged: the loss is not finite");
  for (const NamedTensors* tensors : {&result.weights, &result.buffers}) {
    for (const auto& [name, tensor] : *tensors) {
      if (tensor.dtype() == DType::kFloat32 && has_diverged(tensor.as<float>(), find_tensor(start, name)))
        return invalid("training diverged: ", quote(name), " is not finite");
    }
  }
  return {};
}

int64_t examples_in(const Dxo& result) {
  constexpr double kMaxExamples = 1e15;
  const Tree* size = result.meta.find("dataset_size");
  const double count = size != nullptr ? size->number().value_or(1) : 1;
  return count >= 1 ? static_cast<int64_t>(std::min(count, kMaxExamples)) : 1;
}

Status copy_parts(const NamedTensors& tensors, bool differences, const UpdateLayout& layout, Update& update) {
  for (const UpdatePart& part : layout.parts) {
    if (part.kind == PartKind::kServed || (part.kind == PartKind::kDifference) != differences) continue;
    const Tensor* tensor = find_tensor(tensors, part.name);
    if (tensor == nullptr || static_cast<size_t>(tensor->size()) != part.size)
      return invalid("a filter changed which tensors the result has");
    const bool counts = part.kind == PartKind::kCounter;
    std::vector<float>& floats = differences ? update.differences : update.values;
    void* target =
        counts ? static_cast<void*>(update.counters.data() + part.offset) : floats.data() + part.offset;
    convert_elements(tensor->bytes().data(), tensor->dtype(), target,
                     counts ? DType::kInt64 : DType::kFloat32, part.size);
  }
  return {};
}

Result<Update> update_in(const Dxo& result, const UpdateLayout& layout) {
  Update update{std::vector<float>(layout.differences), std::vector<float>(layout.values),
                std::vector<int64_t>(layout.counters), examples_in(result)};
  const Tree* loss = result.meta.find("loss");
  update.has_loss = loss != nullptr && loss->number();
  update.loss = update.has_loss ? *loss->number() : 0;
  RP_TRY(copy_parts(result.weights, true, layout, update));
  RP_TRY(copy_parts(result.buffers, false, layout, update));
  return update;
}

Result<Score> score_in(const Dxo& result) {
  return protocol::decode<Score>(to_json(result.data)).within("the evaluation's result");
}

}  // namespace redpoll::sdk
