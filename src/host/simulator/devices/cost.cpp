#include "host/simulator/devices/cost.h"

#include <algorithm>

#include "device/task/memory.h"
#include "device/update/compression.h"
#include "device/update/upload.h"

namespace redpoll {
namespace {

int64_t bytes_of_parts(const Setup& setup, bool with_trainable) {
  int64_t bytes = 0;
  for (const UpdatePart& part : setup.layout.parts) {
    if (with_trainable || part.kind != PartKind::kDifference)
      bytes += std::ssize(setup.model->state[part.state_index].value.bytes());
  }
  return bytes;
}

}  // namespace

double epochs_of(const Setup& setup, int64_t examples) {
  const LocalTraining& local = setup.local;
  const auto batches = static_cast<double>(std::max<int64_t>(1, batch_count(examples, local.batching)));
  const double epochs =
      local.steps ? static_cast<double>(*local.steps) / batches : static_cast<double>(local.epochs);
  return epochs * setup.aggregation.algorithm.passes;
}

Result<TaskCost> task_cost(const Setup& setup, int64_t examples) {
  const Batching& batching = setup.local.batching;
  const int64_t batches = batch_count(examples, batching);
  const int64_t whole = examples / batching.batch_size;
  TaskCost cost{examples,
                batches == 0 ? 0 : setup.local.step_count(examples) * setup.aggregation.algorithm.passes};
  const double epochs = epochs_of(setup, examples);
  int64_t kernels = 0;
  int64_t plans = plan_count(examples, batching);
  for (const auto& [rows, count] :
       {std::pair{batching.batch_size, whole}, std::pair{examples % batching.batch_size, batches - whole}}) {
    if (count == 0) continue;
    const StepProfile step =
        RP_TRY(describe_step(*setup.model, corrected_optimizer(setup.local), setup.batch_of(rows)));
    for (const KernelProfile& kernel : step.kernels)
      cost.flops += static_cast<double>(kernel.flops) * static_cast<double>(count) * epochs;
    kernels = std::max<int64_t>(kernels, std::ssize(step.kernels));
    cost.arena_bytes = std::max(cost.arena_bytes, step.arena_bytes);
    cost.state_bytes = std::max(cost.state_bytes, step.state_bytes);
  }
  cost.flops *= setup.usual_length;
  if (setup.example && setup.example->sequences) {
    // A plan for each length, as far as a task keeps them.
    plans = std::min(batches, 2 + Task().plan_bytes / plan_bytes(*setup.model));
  }
  cost.buffer_bytes = task_buffer_bytes(
      *setup.model, setup.layout, setup.batch_of(std::min(examples, batching.batch_size)), plans, kernels);
  cost.buffer_bytes +=
      upload_buffer_bytes(*setup.model, setup.layout, setup.aggregation.terms, cost.peak_memory_bytes());
  cost.buffer_bytes += algorithm_bytes(setup.local, *setup.model, setup.layout, plans);
  return cost;
}

Result<double> flops_per_example(const Setup& setup) {
  const int64_t examples = std::min(setup.local.batching.batch_size, setup.sizes.back());
  return RP_TRY(task_cost(setup, examples)).flops /
         (static_cast<double>(examples) * epochs_of(setup, examples));
}

int64_t download_bytes(const Setup& setup) {
  const Compression kind = setup.aggregation.download;
  if (kind == Compression::kNone) return bytes_of_parts(setup, true);
  return bytes_of_parts(setup, false) + static_cast<int64_t>(packed_size(kind, setup.layout.differences, 0));
}

int64_t upload_bytes(const Setup& setup) { return upload_bytes(setup.aggregation.terms, setup.layout); }

int64_t frozen_bytes(const Setup& setup) {
  int64_t bytes = 0;
  for (const StateTensor& state : setup.model->state) bytes += std::ssize(state.value.bytes());
  return bytes - bytes_of_parts(setup, true);
}

}  // namespace redpoll
