// A federated algorithm as one object. Devices, the simulator and the coordinator call its hooks, and none of
// them knows an algorithm by name. docs/extending.md shows how to add one.
//
// A "vector" here has a float for each number of an update's differences, in their order.
#pragma once

#include <functional>

#include "device/algorithms/local_training.h"
#include "device/update/accumulator.h"
#include "device/update/terms.h"

namespace redpoll {

struct LocalTask;

/// A round that closes, in numbers.
struct RoundCounts {
  int64_t number = 1;      // which is also that of the version that it makes
  int64_t updates = 0;     // under privacy, the fixed count that the sum is divided by
  int64_t population = 0;  // the devices that train in this job, now or in other rounds
};

/// What the server's hook sees when a round closes.
struct ServerRound {
  const UpdateLayout& layout;
  const UpdateTotals& totals;  // the weighted sums of the round's updates
  RoundCounts counts;
  double scale = 1;                     // by which the mean change is multiplied, as for staleness
  NamedTensors weights;                 // those of the current version, which become the next one's
  std::vector<std::span<float>> state;  // one for each of `Algorithm::server_state`
  NamedTensors kept;                    // any other state from round to round; empty at first
};

using TrainingHook = std::function<Status(LocalTask& task)>;
using ServerHook = std::function<Status(ServerRound& round)>;

/// The hooks that are empty do nothing, and cost nothing.
struct Algorithm {
  /// Changes a job's model before its first round, or refuses it. A parameter that it makes
  /// `StateKind::kHeld` or `kServed` is not trained by devices, and is no part of their updates. It may call
  /// `add_shared_tensor`.
  Status (*prepare_model)(Model& model) = nullptr;

  GradientCorrection correction;
  /// In place of one descent through the task's batches.
  TrainingHook train;
  int passes = 1;          // how many descents that makes
  int device_vectors = 0;  // how many floats a task holds for it, for each trainable number
  /// These get the update on its way from training to the upload, and the device's own tensors. After
  /// compression, its differences are what the server will get.
  using UploadHook = void (*)(Update& update, NamedTensors& own);
  std::vector<UploadHook> before_clipping;
  UploadHook before_compression = nullptr;
  UploadHook after_compression = nullptr;
  bool changes_upload() const { return !before_clipping.empty() || after_compression != nullptr; }

  struct ServerVector {
    std::string name;
    float initial = 0;
  };
  /// Vectors that the server keeps from round to round.
  std::vector<ServerVector> server_state;
  ServerHook server_step;
  /// After the server's step, rewrites the weights as others that compute the same. A change or a vector from
  /// before then means nothing, so a job that keeps any is refused.
  void (*change_basis)(NamedTensors& weights) = nullptr;
  /// For an algorithm whose devices count on each accepted update being summed as it was sent. The server
  /// then scales none down, and if it must leave a whole round out, it calls this in place of its step.
  void (*start_afresh)(NamedTensors& weights) = nullptr;
};

enum class AlgorithmName : uint8_t { kFedAvg, kScaffold, kFedNova, kDitto, kFedSvd, kFfaLora };
constexpr auto choice_names(AlgorithmName) {
  return std::array{"fedavg", "scaffold", "fednova", "ditto", "fedsvd", "ffa_lora"};
}

enum class ServerRule : uint8_t { kSgd, kAdam, kYogi, kAdagrad };
constexpr auto choice_names(ServerRule) { return std::array{"sgd", "adam", "yogi", "adagrad"}; }

/// By default it is FedAvg: the weights move by the mean change.
struct ServerOptimizer {
  ServerRule rule = ServerRule::kSgd;
  double learning_rate = 1;
  double momentum = 0;
  double beta1 = 0.9;
  double beta2 = 0.99;
  double epsilon = 1e-3;
};

/// FedAvg's server step. It alone can take totals that leave rows out, since it does not change those.
struct AverageStep {
  double learning_rate = 1;

  Status operator()(ServerRound& round) const;
};

/// The job's keys for it, in `[federation]`.
OptionList options_of(ServerOptimizer& optimizer);
ServerOptimizer default_server_optimizer(ServerRule rule);

// Each of these fills in its own hooks, so they combine. Each algorithm has a file of its own. First those
// that devices run:
void add_fedprox(Algorithm& algorithm, double mu);
void add_error_feedback(Algorithm& algorithm);
void add_scaffold(Algorithm& algorithm);
void add_fednova(Algorithm& algorithm);
void add_ditto(Algorithm& algorithm);
// Then the server's, which devices do not link. The optimiser comes first, and others build on its step.
void add_server_optimizer(Algorithm& algorithm, const ServerOptimizer& optimizer);
void add_scaffold_server(Algorithm& algorithm);
void add_fednova_server(Algorithm& algorithm);
void add_fedsvd(Algorithm& algorithm);
void add_ffa_lora(Algorithm& algorithm);

/// The name of error feedback's residual, among a device's own tensors.
constexpr const char* kResidual = "redpoll.residual";

/// What a device runs for a task's settings.
Algorithm algorithm_for(const LocalTraining& local, const UploadTerms& terms = {});

/// Adds the server's side of what a job's `federation.algorithm` names.
void add_server_side(Algorithm& algorithm, AlgorithmName name, const ServerOptimizer& optimizer);

/// What a `Trainer` takes to train as `local` says.
Optimizer corrected_optimizer(const LocalTraining& local);

/// Appends a tensor that goes down to devices beside the weights. Its name starts with `kSharedPrefix`, and
/// `set_weights` takes it out again. Unless it is `kServed`, it is a part of each update, and so comes up
/// clipped, compressed and masked with the rest: as a change, or with `kAveragedPrefix` as a buffer does.
void add_shared_tensor(Model& model, std::string name, Tensor first, StateKind kind = StateKind::kBuffer);

}  // namespace redpoll
