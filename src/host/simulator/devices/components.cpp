#include "host/simulator/devices/components.h"

#include <algorithm>

#include "device/components/pipeline.h"
#include "host/job/device_config.h"

namespace redpoll {
namespace {

Result<sdk::Assembly> assemble_for(const Setup& setup, const Tree& config, const sdk::Assembly& earlier) {
  static const sdk::Registry kBuiltIn;
  Result<sdk::Assembly> assembly = sdk::assemble(config, setup.app ? setup.app->registry : kBuiltIn, earlier);
  if (assembly.ok() || assembly.error().kind != ErrorKind::kUnsupported) return assembly;
  return unsupported(
      assembly.error().message,
      ". If the type is your app's own, simulate the job from Python with "
      "redpoll.simulate(job, resolver_registry={TYPE: CLASS}); redpoll serve takes it as it is");
}

sdk::Milliseconds wall_clock() {
  return std::chrono::floor<sdk::Milliseconds>(std::chrono::system_clock::now().time_since_epoch());
}

// What a device of a private job sends in place of declining; see `Task::never_declines`.
sdk::Dxo no_change(const DeviceTask& given, const UpdateLayout& layout) {
  sdk::Dxo result = sdk::task_dxo(*given.task.weights, layout, given.task.version, given.task.local);
  for (NamedTensor& weight : result.weights) std::ranges::fill(weight.tensor.bytes(), std::byte{0});
  result.meta = Tree::Table{{"dataset_size", given.training->size()}};
  return result;
}

}  // namespace

bool runs_components(const Setup& setup) {
  // An app's registry may replace the built-in trainer, which every job names.
  return setup.app ||
         std::ranges::any_of(kComponentKeys, [&](const char* key) { return setup.job.has(key); });
}

Status check_can_assemble(const Setup& setup) {
  if (!runs_components(setup)) return {};
  RP_TRY(check_device_config(setup.job));
  if (!setup.app) {
    RP_TRY(assemble_for(setup, device_config(setup.job, setup.local, setup.model->data), {})
               .within(setup.job.location_of("devices.components")));
  }
  return {};
}

Result<TrainingResult> DeviceComponents::train(const DeviceTask& task, TaskRunner& runner) {
  auto [context, result, why_declined] = RP_TRY(execute("train", task, runner));
  if (!result && !task.task.never_declines) return TrainingResult{.why_declined = std::move(why_declined)};
  if (!result) result = no_change(task, setup_.layout);
  if (!sdk::check_finite(*result, *task.task.weights).ok()) context.private_tensors.clear();
  Update update = RP_TRY(sdk::update_in(*result, setup_.layout));
  return TrainingResult{.update = std::move(update), .private_tensors = std::move(context.private_tensors)};
}

Result<Score> DeviceComponents::evaluate(const DeviceTask& task, TaskRunner& runner) {
  const Execution execution = RP_TRY(execute("evaluate", task, runner));
  return execution.result ? sdk::score_in(*execution.result) : Score();
}

Result<DeviceComponents::Execution> DeviceComponents::execute(const char* task_name, const DeviceTask& task,
                                                              TaskRunner& runner) {
  const Task& given = task.task;
  const App* app = setup_.app.get();
  Execution execution{.context = {.job_name = setup_.job.name,
                                  .job_id = "simulation",
                                  .device = given.device,
                                  .task_name = task_name,
                                  .task_id = text(task.id),
                                  .version = given.version,
                                  .seed = given.seed,
                                  .model = setup_.model,
                                  .local = given.local,
                                  .data_source = sdk::source_of(sdk::dataset_of(task.training),
                                                                sdk::dataset_of(task.held_out)),
                                  .private_tensors = given.own ? *given.own : NamedTensors(),
                                  .may_train = [&task] { return !task.cancelled || !task.cancelled(); },
                                  .lent_runner = &runner,
                                  .strategy = given.strategy}};
  sdk::Context& context = execution.context;
  const sdk::AbortSignal abort(app != nullptr ? app->abort.get() : nullptr);
  sdk::PipelineHost host{.now = wall_clock};
  if (app != nullptr) host.in_filters = app->in_filters;
  sdk::Assembly for_this_task;
  sdk::Assembly& assembly = app != nullptr ? assembly_of(task.device) : for_this_task;

  const auto run = [&]() -> Status {
    const Tree config = device_config(setup_.job, given.local, setup_.model->data);
    assembly = RP_TRY(assemble_for(setup_, config, assembly));
    RP_TRY(sdk::configure(context, config, assembly));
    sdk::Dxo dxo = sdk::task_dxo(*given.weights, setup_.layout, given.version, given.local);
    Result<sdk::Dxo> result = sdk::run_pipeline(dxo, context, assembly, host, abort);
    if (result.ok()) {
      execution.result = std::move(*result);
      return {};
    }
    if (abort.triggered() || !context.may_train()) return Error{ErrorKind::kCancelled, "interrupted"};
    execution.why_declined = result.error().message;
    const bool is_given_back = result.error().kind == ErrorKind::kCancelled;
    return is_given_back || context.decline_reason != "failed" ? Status() : result.error();
  };
  RP_TRY(app != nullptr ? app->around_task(task, context, run) : run());
  return execution;
}

sdk::Assembly& DeviceComponents::assembly_of(int64_t device) {
  const std::lock_guard lock(mutex_);
  return assemblies_[device];
}

}  // namespace redpoll
