// The private memory that one task needs on a device. `redpoll check` predicts it, and a memory ceiling is
// held to it.
#pragma once

#include <cstdint>
#include <vector>

#include "device/algorithms/local_training.h"
#include "device/data/batches.h"
#include "device/update/terms.h"
#include "device/update/update.h"
#include "engine/runtime/trainer.h"

namespace redpoll {

/// How many plans a pass over so many examples compiles: a short last batch has one of its own.
int64_t plan_count(int64_t examples, const Batching& batching);

/// About what one compiled step of this model takes.
int64_t plan_bytes(const Model& model);

/// What a device holds beside a step's arena and state, for a batch of these shapes: the loaded model, the
/// task's weights, the update, the batch, and the records of programs and plans.
int64_t task_buffer_bytes(const Model& model, const UpdateLayout& layout, const std::vector<Shape>& batch,
                          int64_t plans, int64_t kernels_in_plan);

/// What masking or compression adds to the peak of a task whose training takes `training_bytes`. The update
/// is prepared after the trainer has gone, so that counts only where it takes more.
int64_t upload_buffer_bytes(const Model& model, const UpdateLayout& layout, const UploadTerms& terms,
                            int64_t training_bytes);

struct TaskMemory {
  int64_t bytes = 0;         // at its peak
  int64_t step_ceiling = 0;  // for StepOptions; 0 if the fastest step fits
  StepProfile step;
};

/// A training task under `ceiling`, or else the smallest that there is. Planning takes memory itself, so a
/// task that is plainly above the ceiling is not planned, and gets a lower bound that is above it too.
Result<TaskMemory> task_memory(const Model& model, const UpdateLayout& layout, const Optimizer& optimizer,
                               const std::vector<Shape>& batch, int64_t plans, int64_t ceiling,
                               const UploadTerms& terms = {});

/// What a task holds for its algorithm, beside all that `task_memory` counts.
int64_t algorithm_bytes(const LocalTraining& local, const Model& model, const UpdateLayout& layout,
                        int64_t plans);

/// The peak of scoring one version, on a device or a server: the model, the version's weights, the trainer's
/// state, and the bytes of a `ScoringPlan`.
int64_t scoring_memory_bytes(const Model& model, const UpdateLayout& layout, int64_t planned_bytes);

/// For a task that needs more than the ceiling.
Error too_much_memory(int64_t needed, int64_t ceiling);

}  // namespace redpoll
