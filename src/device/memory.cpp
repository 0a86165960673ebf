#include "device/memory.h"

#include <algorithm>

#include "base/overloaded.h"

namespace redpoll {
namespace {

// Measured on 64-bit Linux. An operation of a program becomes several kernels in a plan, forward and
// backward.
constexpr int64_t kLoadedOperationBytes = 1000;
constexpr int64_t kPlannedOperationBytes = 7000;
constexpr int64_t kPlannedKernelBytes = 1700;  // counts where a batch goes in pieces, each with its own calls
constexpr int64_t kRunnerBytes = 95'000;       // with its components

int64_t state_bytes(const Model& model) {
  int64_t bytes = 0;
  for (const StateTensor& state : model.state) bytes += std::ssize(state.value.bytes());
  return bytes;
}

// Numbers that it keeps for each weight.
int slots_of(const Optimizer& optimizer) {
  return std::visit(Overloaded{[](const Sgd& sgd) { return sgd.momentum != 0 ? 1 : 0; },
                               [](const Adam& adam) { return adam.amsgrad ? 3 : 2; }},
                    optimizer.rule);
}

}  // namespace

int64_t plan_count(int64_t examples, const Batching& batching) {
  return examples > batching.batch_size && examples % batching.batch_size >= batching.shortest_kept() ? 2 : 1;
}

int64_t task_buffer_bytes(const Model& model, const UpdateLayout& layout, const std::vector<Shape>& batch,
                          int64_t plans, int64_t kernels_in_plan) {
  int64_t bytes = kRunnerBytes + state_bytes(model) + 2 * layout.bytes();
  for (const size_t index : layout.kept) bytes += 2 * std::ssize(model.state[index].value.bytes());
  std::vector<BatchInput> inputs = data_inputs(model);
  for (const BatchInput& target : target_inputs(model)) inputs.push_back(target);
  for (size_t i = 0; i < std::min(batch.size(), inputs.size()); ++i)
    bytes += element_count(batch[i]) * static_cast<int64_t>(size_of(inputs[i].input->spec.dtype));
  const int64_t planned = std::ssize(model.training.operations);
  const int64_t loaded = planned + (model.evaluation ? std::ssize(model.evaluation->operations) : 0);
  return bytes + loaded * kLoadedOperationBytes +
         plans * std::max(planned * kPlannedOperationBytes, kernels_in_plan * kPlannedKernelBytes);
}

Result<int64_t> task_memory_bytes(const Model& model, const UpdateLayout& layout, const Optimizer& optimizer,
                                  const std::vector<Shape>& batch, int64_t plans, int64_t ceiling) {
  const int64_t least = task_buffer_bytes(model, layout, {}, plans, 0) + state_bytes(model) +
                        slots_of(optimizer) * static_cast<int64_t>(layout.differences * sizeof(float));
  if (least > ceiling) return least;
  const StepProfile step = RP_TRY(describe_step(model, optimizer, batch));
  return step.arena_bytes + step.state_bytes +
         task_buffer_bytes(model, layout, batch, plans, std::ssize(step.kernels));
}

Error too_much_memory(int64_t needed, int64_t ceiling) {
  return unsupported("the task needs at least ", needed, " bytes of memory, but this device's ceiling is ",
                     ceiling);
}

}  // namespace redpoll
