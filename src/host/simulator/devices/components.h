// Runs a simulated device's task through the job's components, with the pipeline that real devices run.
//
// A job that names no components has only the built-in trainer. The simulator then calls `TaskRunner`
// directly, which gives the same bits with fewer copies.
#pragma once

#include <map>
#include <mutex>

#include "device/components/registry.h"
#include "device/update/score.h"
#include "host/simulator/setup.h"

namespace redpoll {

/// The keys of a job that name components.
constexpr std::array kComponentKeys{"devices.components", "devices.executors", "devices.in_filters",
                                    "devices.out_filters", "devices.handlers"};

/// One task of one device.
struct DeviceTask {
  Task task;
  int64_t device = 0;                       // its index in the fleet
  int64_t id = 0;                           // the coordinator's; 0 for an evaluation
  std::shared_ptr<const Dataset> training;  // either may be null if the task is of the other kind
  std::shared_ptr<const Dataset> held_out;
  std::function<bool()> cancelled;  // may be empty
};

/// An app with component types of its own, as the simulated devices run it.
struct App {
  sdk::Registry registry;
  std::vector<std::shared_ptr<sdk::Filter>> in_filters;  // which come before the job's
  std::shared_ptr<const sdk::AbortSignal> abort;         // once it is triggered, the run is cancelled
  /// Is called for each task, on the task's thread. It may replace the context's data source, and must call
  /// `run`, within which the app's factories and components are called.
  std::function<Status(const DeviceTask& task, sdk::Context& context, const std::function<Status()>& run)>
      around_task;
};

/// Whether the set-up's tasks go through `DeviceComponents`.
bool runs_components(const Setup& setup);

/// Refuses components that a device could not build. An app's are built only for its devices, so a fault in
/// those shows in the first task.
Status check_can_assemble(const Setup& setup);

/// What a device's components made of a training task.
struct TrainingResult {
  Update update;                 // has no examples if the task was declined
  std::string why_declined;      // empty if it was not
  NamedTensors private_tensors;  // empty if training diverged
};

/// The components of all the devices. Each device has its own instances of an app's types, which last from
/// task to task. Threads may run tasks of different devices at once.
///
/// A task is declined if the executor gives a reason other than "failed", or if a component gives the task
/// back. Any other failure is an error, as it ends a real device's run by default.
class DeviceComponents {
 public:
  /// The set-up must outlive it.
  explicit DeviceComponents(const Setup& setup) : setup_(setup) {}

  /// The built-in trainer borrows `runner`, which must be one of the set-up's model.
  Result<TrainingResult> train(const DeviceTask& task, TaskRunner& runner);
  /// The score is empty if the task was declined.
  Result<Score> evaluate(const DeviceTask& task, TaskRunner& runner);

 private:
  struct Execution {
    sdk::Context context;
    std::optional<sdk::Dxo> result;  // absent if the task was declined
    std::string why_declined;
  };

  Result<Execution> execute(const char* task_name, const DeviceTask& task, TaskRunner& runner);
  sdk::Assembly& assembly_of(int64_t device);

  const Setup& setup_;
  std::mutex mutex_;
  std::map<int64_t, sdk::Assembly> assemblies_;  // only with an app, since built-in types keep no state
};

}  // namespace redpoll
