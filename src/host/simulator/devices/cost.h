// What a task costs a device, worked out without training.
#pragma once

#include <cstdint>

#include "base/result.h"
#include "host/simulator/setup.h"

namespace redpoll {

struct TaskCost {
  int64_t examples = 0;
  int64_t steps = 0;
  double flops = 0;         // of matrix products and convolutions, in all the steps
  int64_t arena_bytes = 0;  // activations, gradients and scratch
  int64_t state_bytes = 0;  // the trainer's weights and the optimiser's state
  /// The loaded model, the task's weights, the update as it is sent, a batch, and plans.
  int64_t buffer_bytes = 0;

  int64_t peak_memory_bytes() const { return arena_bytes + state_bytes + buffer_bytes; }
};

/// How many times a task goes through so many examples.
double epochs_of(const Setup& setup, int64_t examples);

/// For a device with this many examples, which must make at least one batch.
Result<TaskCost> task_cost(const Setup& setup, int64_t examples);

/// In one pass of training, for a set-up with a fleet.
Result<double> flops_per_example(const Setup& setup);

/// Of the weights that come with each task.
int64_t download_bytes(const Setup& setup);
/// Of the update that each task sends.
int64_t upload_bytes(const Setup& setup);
/// Of the state that training never changes, which a device needs only once.
int64_t frozen_bytes(const Setup& setup);

}  // namespace redpoll
