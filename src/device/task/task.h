// One task: weights and a data set in, an update out. Simulated and real devices both run this.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "base/result.h"
#include "device/algorithms/local_task.h"
#include "device/data/batches.h"
#include "device/data/dataset.h"
#include "device/data/stream.h"
#include "device/update/update.h"
#include "engine/runtime/trainer.h"

namespace redpoll {

/// All that decides an update, besides the model's programs and the device's data.
struct Task {
  uint64_t seed = 0;  // the job's
  std::string device;
  int64_t version = 0;
  std::shared_ptr<const NamedTensors> weights;  // of that version, as `weights_of` gives them
  LocalTraining local;
  BatchTransform transform;
  std::shared_ptr<const NamedTensors> own;  // the device's private tensors and algorithm state; null at first
  /// In a private simulation a device with nothing to train on sends zeros, so that no count tells of its
  /// data.
  bool never_declines = false;
  const TrainingHook* strategy = nullptr;  // the one that `local` names, if it names any
  int64_t prefix_bytes = 256 << 20;  // the most memory for what a frozen prefix computes of the examples
  int64_t plan_bytes = 128 << 20;    // and for the plans of texts' many lengths, beyond the first two
  bool sends_rows = false;           // whether its update may leave out rows that training has not written
  /// For a runner that takes many tasks of one job, whose weights the version then identifies: in which rows
  /// these may differ from another version's, in any order. With it, a table is not loaded whole.
  std::function<RowSelection(int64_t other)> rows_differing_from;

  RandomKey key() const { return RandomKey(seed).with(device).with(static_cast<uint64_t>(version)); }
};

struct StepReport {
  int64_t epoch = 0;  // from 0
  int64_t step = 0;   // from 0, through all the epochs
  int64_t examples = 0;
  float loss = 0;
};

/// All are optional, and are called on the thread that runs the task.
struct TaskHooks {
  std::function<bool()> cancelled;  // asked before each step
  std::function<void(const StepReport&)> on_step;
  std::function<double(int64_t epoch)> learning_rate;  // in place of the task's
  /// May refuse a batch before it is compiled for. Gives its step's `StepOptions::memory_ceiling`.
  std::function<Result<int64_t>(const BatchView&)> admit;
};

/// Which of the model's tensors training changes.
Result<UpdateLayout> find_update_layout(const Model& model);

/// Refuses examples that do not fill one batch.
Status check_enough(const BatchSource& source, const Batching& batching);

/// Leaves the difference in `after`, as float32.
void subtract(Tensor& after, const Tensor& before);

/// Runs one task after another, keeping compiled plans and memory but nothing that could change a result.
class TaskRunner {
 public:
  static Result<TaskRunner> create(std::shared_ptr<const Model> model);

  /// Overwrites `update`, reusing its memory. Training that diverges stops there, and leaves an update whose
  /// loss is not finite. Data that does not fill one batch is an error. A batch in which every label is
  /// ignored is skipped; if all are, the update has no examples, and the task is to be declined. With
  /// `Task::never_declines`, both give an update of zeros instead.
  Status run(const Task& task, const Dataset& dataset, const TaskHooks& hooks, Update& update);

  /// The loop within `run`, from the weights that the trainer has, as the task's algorithm has it. Gives the
  /// mean loss, unless no step was taken. A strategy may take its steps elsewhere; see `has_loss`.
  Result<std::optional<double>> train(const Task& task, const BatchSource& source, const TaskHooks& hooks);

  /// Gives the trainer a version's weights, and a device's private tensors or else the model's first ones.
  /// Frozen ones stay where they are.
  Status load(const NamedTensors& weights, const NamedTensors* own = nullptr);
  /// The same for a task's, which may be quicker; see `Task::rows_differing_from`.
  Status load(const Task& task);
  /// What the device is to keep of the last task: the trainer's private tensors, and what the algorithm has
  /// left. Call it once after each task, and give it to `update_own`.
  NamedTensors private_tensors();
  /// Whether the last task's loss is known.
  bool has_loss() const { return has_loss_; }

  const UpdateLayout& layout() const { return layout_; }
  /// Holds the weights that the last task ended with.
  Trainer& trainer() { return trainer_; }

 private:
  TaskRunner(Trainer trainer, UpdateLayout layout);

  Result<int64_t> take_steps(LocalTask& local, const TaskHooks& hooks);
  Status load_rows(const NamedTensors& weights, const NamedTensors* own, const RowSelection& differing);
  void collect(const Task& task, Update& update);
  bool collect_rows(const UpdatePart& part, const Tensor& start, Update& update);

  Trainer trainer_;
  UpdateLayout layout_;
  NamedTensors algorithm_state_;
  bool has_loss_ = true;
  std::optional<int64_t> loaded_version_;  // if that identifies the weights that were last loaded
  std::vector<Tensor> trained_;            // one for each part of the layout, once `run` needs them
};

}  // namespace redpoll
