#include "device/components/pipeline.h"

#include <algorithm>
#include <cmath>

#include "device/components/trainer.h"
#include "device/task/task.h"
#include "device/update/fault.h"

namespace redpoll::sdk {
namespace {

using Filters = std::vector<std::shared_ptr<Filter>>;

Status apply(const Filters& apps, const Filters& jobs, const char* way, Dxo& dxo, Context& context,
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

Tree time_of(Clock& clock) { return Tree::Table{{"time", static_cast<double>(clock.now().count()) / 1000}}; }

// Puts `tensors` in the order of `wanted`, whose names and shapes they must have.
Status conform(NamedTensors& tensors, const NamedTensors& wanted) {
  for (size_t i = 0; i < wanted.size(); ++i) {
    const auto& [name, like] = wanted[i];
    const auto place = tensors.begin() + static_cast<ptrdiff_t>(i);
    const auto found = std::ranges::find(place, tensors.end(), name, &NamedTensor::name);
    if (found == tensors.end()) return invalid("the result lacks ", quote(name));
    if (found->tensor.shape() != like.shape())
      return invalid("the result's ", quote(name), " has shape ", found->tensor.shape(), ", and not ",
                     like.shape());
    const DType dtype = is_floating(like.dtype()) ? DType::kFloat32 : DType::kInt64;
    if (found->tensor.dtype() != dtype) found->tensor = Tensor(found->tensor.view(), dtype);
    std::iter_swap(place, found);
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

Result<Dxo> run_pipeline(Dxo& task, Context& context, const Assembly& assembly, const RunnerOptions& app,
                         Clock& clock, const AbortSignal& abort) {
  RP_TRY(check_may_go_on(context, abort));
  RP_TRY(apply(app.in_filters, assembly.in_filters, "inbound", task, context, abort));
  RP_TRY(context.fire({kBeforeTrain, time_of(clock)}, abort));
  Dxo result = RP_TRY(assembly.executor_for(context.task_name)->execute(task, context, abort));
  RP_TRY(context.fire({kAfterTrain, time_of(clock), &result}, abort));
  RP_TRY(check_may_go_on(context, abort));
  RP_TRY(apply(app.out_filters, assembly.out_filters, "outbound", result, context, abort));
  if (context.task_name != "evaluate") {
    RP_TRY(to_difference(result, task));
  } else if (result.kind != kMetrics) {
    return invalid("the evaluation's result is of kind ", quote(result.kind), ", and not 'metrics'");
  }
  return result;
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

}  // namespace redpoll::sdk
