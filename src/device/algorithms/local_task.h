// What an algorithm's `train` hook works with, and the tensors that a device keeps for it.
#pragma once

#include "device/algorithms/algorithm.h"
#include "device/algorithms/task_batches.h"

namespace redpoll {

/// How the names of an algorithm's tensors start, among a device's own: all of them; the weights of a
/// personal model, before their own names; and a Python strategy's state.
constexpr std::string_view kAlgorithmPrefix = "redpoll.";
constexpr std::string_view kPersonalPrefix = "redpoll.personal.";
constexpr std::string_view kStrategyPrefix = "redpoll.state.";

/// The trainer starts with the task's weights and shared tensors. What it holds at the end makes the update.
struct LocalTask {
  const LocalTraining& local;
  const UpdateLayout& layout;
  Trainer& trainer;
  TaskBatches& batches;
  NamedTensors& own;  // what the device keeps for its algorithm, if the update is accepted
  std::string_view device;
  int64_t version = 0;
  int64_t examples = 0;
  RandomKey key;
  /// The mean over the latest descent; none before a step is taken. Training that diverges stops there.
  std::optional<double> loss;
  /// Readies the trainer for a step on this batch. It fails once the task is cancelled.
  std::function<Status(const BatchView& batch)> before_step;
  /// Steps through all the batches with the optimiser as it is, and gives their count.
  std::function<Result<int64_t>(LocalTask& task)> take_steps;

  /// Starts the optimiser afresh. A `reference` has the trainable numbers; without one, the correction gets
  /// the present weights.
  Status start(const GradientCorrection& correction, std::span<const float> reference = {});
  /// `start` and `take_steps`.
  Result<int64_t> descend(const GradientCorrection& correction, std::span<const float> reference = {});

  /// The trainable numbers, end to end, without private layers.
  std::vector<float> parameters() const;
  /// Parameters and buffers that come up, without shared tensors.
  NamedTensors weights() const;
  /// Any tensor of the model, and an error if it has no such one.
  Result<Tensor> read(std::string_view name) const;
  Status write(const NamedTensors& tensors);
};

/// Overwrites the trainer's tensors of those names. It refuses a name or a shape that the model lacks.
Status write_tensors(Trainer& trainer, const NamedTensors& tensors);

/// Adds the reference to each gradient; nothing to a private layer's.
GradientCorrection offset_correction();
/// Adds `strength * (weight - reference)`.
GradientCorrection proximal_correction(double strength);

/// How far so many steps of SGD move a weight whose gradient is always 1, with the momentum and the proximal
/// term of `local`. Without those it is the rate times the steps.
double sgd_distance(const LocalTraining& local, int64_t steps);

/// The floats of that name among a device's own tensors. If it has none, or of another size, they are zeros.
std::span<float> own_vector(NamedTensors& own, std::string_view name, size_t size);

/// Replaces or adds the tensors that a task has left. A strategy's state is replaced as a whole.
void update_own(NamedTensors& own, NamedTensors left);

/// Those with `kPersonalPrefix`, without it.
NamedTensors personal_weights(const NamedTensors& own);

}  // namespace redpoll
