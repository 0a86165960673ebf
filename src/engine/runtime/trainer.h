// Trains and runs one model.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/random.h"
#include "base/result.h"
#include "base/tensor.h"
#include "engine/model/model.h"
#include "engine/runtime/optimizer.h"

namespace redpoll {

/// In the order of `data_inputs(model)` and `target_inputs(model)`. Any float type serves for floats, and any
/// integer type for integers. Nothing is kept after the call.
struct BatchView {
  std::span<const TensorView> data;
  std::span<const TensorView> targets;
  std::span<const TensorView> computed;  // only the trainer adds these, from a frozen prefix

  /// These two count through all three.
  size_t size() const { return data.size() + targets.size() + computed.size(); }
  const TensorView& operator[](size_t index) const {
    if (index < data.size()) return data[index];
    index -= data.size();
    return index < targets.size() ? targets[index] : computed[index - targets.size()];
  }
};

struct Gradients {
  float loss = 0;
  NamedTensors tensors;  // of the trainable parameters that the loss depends on
};

struct Evaluation {
  float loss = 0;
  std::vector<Tensor> outputs;
};

/// With kMixed, products with integer weights round their other operand to 8 bits. With kFloat32 they compute
/// in floats, from the same stored weights.
enum class Precision : uint8_t { kFloat32, kMixed };
constexpr auto choice_names(Precision) { return std::array{"float32", "mixed"}; }

/// How steps are compiled.
struct StepOptions {
  Precision precision = Precision::kMixed;  // which changes nothing for a model without reduced weights
  Precision evaluation_precision = Precision::kMixed;  // the same, for `predict` and `evaluate`
  /// The most private memory, in bytes, for what a StepProfile counts in `bytes`; 0 for no limit. A step that
  /// nothing brings under it fails with the least that would do.
  int64_t memory_ceiling = 0;

  bool operator==(const StepOptions&) const = default;
};

OptionList options_of(StepOptions& options);

struct KernelProfile {
  std::string kernel;        // such as "conv+bias+relu"
  std::string module;        // the layer that it works for
  int64_t flops = 0;         // of products and convolutions only
  bool in_integers = false;  // those operations
  double seconds = 0;        // median of one call
};

/// What a training step is made of, at one batch shape.
struct StepProfile {
  std::vector<KernelProfile> kernels;
  int64_t arena_bytes = 0;   // activations, gradients and scratch
  int64_t state_bytes = 0;   // weights but for the base, buffers, constants and the optimiser's state
  int64_t record_bytes = 0;  // the model but for its base, and the compiled step itself
  // What a memory ceiling has cost.
  int64_t repeated_flops = 0;  // among the kernels'
  int64_t forced_pieces = 1;   // micro-batches
  bool narrows = false;        // saved activations are bfloat16
  std::string plan;            // the compiled step, as text

  int64_t bytes() const { return arena_bytes + state_bytes + record_bytes; }
};

/// `Trainer::profile` without running or timing anything, for a batch of these shapes: data, then targets.
/// Those left out follow from the others. If no step meets the ceiling, it describes the smallest.
Result<StepProfile> describe_step(const Model& model, const Optimizer& optimizer,
                                  const std::vector<Shape>& batch, const StepOptions& options = {});

/// What a training step does with a model's state. Both have indices in `model.state`, in order.
struct StateUse {
  std::vector<size_t> written;  // the buffers that it writes
  std::vector<size_t> tables;   // the parameters that it only looks rows up in; see tables.h
};

Result<StateUse> state_use(const Model& model);

/// The rows of a table that steps may have changed, in order, and all of its present numbers.
struct WrittenRows {
  std::span<const int32_t> rows;
  const float* table = nullptr;
};

/// The first call at a batch shape compiles a plan; later steps at that shape allocate nothing. A call that
/// fails changes no state. One thread at a time may use a trainer; any number of trainers may share a model.
class Trainer {
 public:
  /// Refuses an unsound model or optimiser, and a model with operators that we lack, naming them all.
  static Result<Trainer> create(std::shared_ptr<const Model> model, const Optimizer& optimizer = {});

  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer();

  const Model& model() const { return *shared_model(); }
  const std::shared_ptr<const Model>& shared_model() const;

  /// One step of the optimiser. Returns the loss before it.
  Result<float> step(const BatchView& batch);
  /// The same for these examples of a data set, which must be the same whenever they come again. What a
  /// frozen prefix computes of each is kept and used again, after `keep_prefix`.
  Result<float> step(const BatchView& batch, std::span<const int64_t> examples);
  /// Forgets what is kept, and makes room for examples 0 to `examples - 1` if they take at most `max_bytes`.
  void keep_prefix(int64_t examples, int64_t max_bytes);
  /// The gradients that `step` would use, before any correction and clipping. Changes nothing.
  Result<Gradients> gradients(const BatchView& batch);
  /// The model's outputs in evaluation mode. What that mode writes to buffers, such as a cache, lasts.
  Result<std::vector<Tensor>> predict(std::span<const TensorView> data);
  /// The same, with the loss. Changes nothing.
  Result<Evaluation> evaluate(const BatchView& batch);
  /// The memory that `evaluate` would take for its activations and outputs, on one thread. It allocates none
  /// of that, and reads only the batch's types and shapes. Without the targets or a loss, it is `predict`'s.
  Result<int64_t> evaluation_bytes(const BatchView& batch);

  /// Parameters and buffers under PyTorch's names and in its layout; see `redpoll::state_dict`.
  NamedTensors state_dict() const;
  /// Writes `model().state[index]`'s current value into `out`, which has its shape and type.
  void read_state(size_t index, Tensor& out) const;
  /// The inverse of `read_state`. It leaves the references alone.
  void write_state(size_t index, const Tensor& value);
  /// `write_state` for a table, after which the trainer notes the rows that steps write. `differing` may have
  /// the only rows in which `value` differs from that of the call before; then just those and the written
  /// ones are copied.
  void write_table(size_t index, const Tensor& value, std::optional<std::span<const int32_t>> differing);
  /// Since `write_table`, and valid until the next call. Nothing if any row may have changed.
  std::optional<WrittenRows> written_rows(size_t index);
  /// Sets what the optimiser's `correction` gets as the reference of a trainable tensor. Loading a state dict
  /// and resetting the optimiser each set all the references to the weights of that moment.
  void write_reference(size_t index, const Tensor& value);
  /// Leaves the optimiser's state alone, as PyTorch does. See `match_state_dict` for what is refused.
  Status load_state_dict(const NamedTensors& tensors);

  /// Starts a fresh optimiser: no momentum, no step count, and transient buffers as the model has them.
  Status reset_optimizer(const Optimizer& optimizer);
  /// Changes the rate and keeps the optimiser's state.
  Status set_learning_rate(double learning_rate);
  /// The most threads that a call may use, the caller's included, or `kAutomaticThreads`; no more than there
  /// are processors are started. It is 1 at first, and results do not depend on it.
  Status set_threads(int count);
  /// Compiled steps are kept if the options are those that it has.
  void set_step_options(const StepOptions& options);
  /// It keeps the 128 plans that were used last. This also bounds the memory of those beyond the first two.
  void keep_plans(int64_t max_bytes);
  /// Restarts the random numbers of dropout. They depend on the key and the steps since, and nothing else.
  void seed(RandomKey key);

  /// Compiles the step for this batch and takes `repeats` timed steps, which do train.
  Result<StepProfile> profile(const BatchView& batch, int repeats);

 private:
  class Engine;
  explicit Trainer(std::unique_ptr<Engine> engine);

  std::unique_ptr<Engine> engine_;
};

}  // namespace redpoll
