// The heap that one task needs on a device. `redpoll check` predicts it, and a memory ceiling is held to it.
#pragma once

#include <cstdint>
#include <vector>

#include "program/model.h"
#include "runtime/trainer.h"
#include "update/update.h"

namespace redpoll {

/// What a device holds beside the arena and the state of `step`, which takes a batch of these shapes: the
/// loaded model, the task's weights, the update, the batch, and the records of programs and plans.
int64_t task_buffer_bytes(const Model& model, const UpdateLayout& layout, const std::vector<Shape>& batch,
                          const StepProfile& step);

/// All of it. Planning takes memory itself, so a task that is plainly above `ceiling` is not planned, and
/// gets a lower bound that is.
Result<int64_t> task_memory_bytes(const Model& model, const UpdateLayout& layout, const Optimizer& optimizer,
                                  const std::vector<Shape>& batch, int64_t ceiling);

/// For a task that needs more than the ceiling.
Error too_much_memory(int64_t needed, int64_t ceiling);

}  // namespace redpoll
