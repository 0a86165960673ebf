#include "device/task/memory.h"

#include <algorithm>

#include "device/algorithms/algorithm.h"
#include "device/update/upload.h"

namespace redpoll {
namespace {

// Measured on 64-bit Linux. An operation of a program becomes several kernels in a plan, forward and
// backward.
constexpr int64_t kPlannedOperationBytes = 7000;
constexpr int64_t kPlannedKernelBytes = 1700;  // counts where a batch goes in pieces, each with its own calls
constexpr int64_t kRunnerBytes = 60'000;       // with its components

// What a trainer copies.
int64_t state_bytes(const Model& model) {
  int64_t bytes = 0;
  for (const StateTensor& state : model.state)
    bytes += state.value.is_shared() ? 0 : std::ssize(state.value.bytes());
  return bytes;
}

// What a device holds from task to task.
int64_t resting_bytes(const Model& model) {
  int64_t bytes = kRunnerBytes + bytes_beside_base(model);
  for (const StateTensor& state : model.state)
    bytes += state.value.is_shared() && !state.value.is_mapped() ? std::ssize(state.value.bytes()) : 0;
  return bytes;
}

int64_t private_bytes(const Model& model, const UpdateLayout& layout) {
  int64_t bytes = 0;
  for (const size_t index : layout.private_indices) bytes += std::ssize(model.state[index].value.bytes());
  return bytes;
}

}  // namespace

int64_t plan_count(int64_t examples, const Batching& batching) {
  return examples > batching.batch_size && examples % batching.batch_size >= batching.shortest_kept() ? 2 : 1;
}

int64_t plan_bytes(const Model& model) {
  return std::max<int64_t>(1, std::ssize(model.training.operations)) * kPlannedOperationBytes;
}

int64_t task_buffer_bytes(const Model& model, const UpdateLayout& layout, const std::vector<Shape>& batch,
                          int64_t plans, int64_t kernels_in_plan) {
  int64_t bytes =
      resting_bytes(model) + 2 * (layout.bytes() + layout.served_bytes + private_bytes(model, layout));
  std::vector<BatchInput> inputs = data_inputs(model);
  for (const BatchInput& target : target_inputs(model)) inputs.push_back(target);
  for (size_t i = 0; i < std::min(batch.size(), inputs.size()); ++i)
    bytes += element_count(batch[i]) * static_cast<int64_t>(size_of(inputs[i].input->spec.dtype));
  return bytes + plans * std::max(plan_bytes(model), kernels_in_plan * kPlannedKernelBytes);
}

int64_t upload_buffer_bytes(const Model& model, const UpdateLayout& layout, const UploadTerms& terms,
                            int64_t training_bytes) {
  // Error feedback's residual is held throughout. Packing takes less than the trainer has left free.
  const size_t vectors = terms.compression == Compression::kTopK ? 1 : 0;
  const auto state = static_cast<int64_t>(vectors * layout.differences * sizeof(float));
  if (!terms.is_masked()) return state;
  // The ring is filled from the update, and is then packed.
  const int64_t ring = (terms.masking.narrow + terms.masking.wide) * static_cast<int64_t>(sizeof(int64_t));
  const int64_t masking = resting_bytes(model) + private_bytes(model, layout) + ring +
                          std::max(layout.bytes(), upload_bytes(terms, layout));
  return state + std::max<int64_t>(0, masking - training_bytes);
}

Result<TaskMemory> task_memory(const Model& model, const UpdateLayout& layout, const Optimizer& optimizer,
                               const std::vector<Shape>& batch, int64_t plans, int64_t ceiling,
                               const UploadTerms& terms) {
  const int64_t least = task_buffer_bytes(model, layout, {}, plans, 0) + state_bytes(model) +
                        optimizer.buffer_count() * static_cast<int64_t>(layout.differences * sizeof(float));
  if (least > ceiling) return TaskMemory{least};
  const auto planned = [&](int64_t step_ceiling) -> Result<TaskMemory> {
    StepProfile step = RP_TRY(describe_step(model, optimizer, batch, {.memory_ceiling = step_ceiling}));
    const int64_t training = step.arena_bytes + step.state_bytes +
                             task_buffer_bytes(model, layout, batch, plans, std::ssize(step.kernels));
    return TaskMemory{training + upload_buffer_bytes(model, layout, terms, training), step_ceiling,
                      std::move(step)};
  };
  // A step that recomputes has more kernels, whose records every plan repeats, so one try may not do.
  TaskMemory best = RP_TRY(planned(0));
  while (best.bytes > ceiling) {
    const int64_t step_ceiling = std::max<int64_t>(1, best.step.bytes() - (best.bytes - ceiling));
    TaskMemory smaller = RP_TRY(planned(step_ceiling));
    if (smaller.bytes >= best.bytes) break;
    best = std::move(smaller);
    if (best.step.bytes() > step_ceiling) break;
  }
  best.step_ceiling = best.step_ceiling > 0 ? std::max(best.step_ceiling, best.step.bytes()) : 0;
  return best;
}

int64_t algorithm_bytes(const LocalTraining& local, const Model& model, const UpdateLayout& layout,
                        int64_t plans) {
  const Algorithm algorithm = algorithm_for(local);
  return algorithm.device_vectors * static_cast<int64_t>(layout.trainable() * sizeof(float)) +
         (algorithm.passes - 1) * plans * plan_bytes(model);
}

int64_t scoring_memory_bytes(const Model& model, const UpdateLayout& layout, int64_t planned_bytes) {
  return resting_bytes(model) + state_bytes(model) + layout.bytes() + layout.served_bytes +
         private_bytes(model, layout) + plan_bytes(model) + planned_bytes;
}

Error too_much_memory(int64_t needed, int64_t ceiling) {
  return unsupported("the task needs at least ", needed, " bytes of memory, but this device's ceiling is ",
                     ceiling);
}

}  // namespace redpoll
