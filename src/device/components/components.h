// The parts that an app or a job plugs into a device.
//
// Ownership: components are shared, and live for as long as the runner or another component holds them. What
// a call is given by reference is valid only during that call.
// Threads: every call comes on the thread that is in `Runner::work`, one at a time.
// Errors: no call may throw. One that fails ends the task, which is declined, and the app gets the error.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/random.h"
#include "base/tensor.h"
#include "base/tree.h"
#include "device/algorithms/algorithm.h"
#include "device/components/abort_signal.h"
#include "device/data/batches.h"
#include "device/data/dataset.h"
#include "device/update/score.h"
#include "device/update/terms.h"

namespace redpoll {
class TaskRunner;
}

namespace redpoll::sdk {

struct Context;
using redpoll::Batch;

constexpr const char* kModel = "model";           // a task, or a result whose weights are the trained ones
constexpr const char* kModelDiff = "model_diff";  // a result whose weights are new minus old
constexpr const char* kMetrics = "metrics";       // an evaluation's result: its data has a `Score`'s fields

/// The envelope of a task or a result: FLARE's "data exchange object".
/// The tensors of its data stand beside the tree, so that a filter reaches
/// them without text or copies: `weights` is `data["weights"]`, and `buffers` is `data["buffers"]`.
struct Dxo {
  std::string kind;
  NamedTensors weights;  // the trainable parameters
  NamedTensors buffers;  // that training writes, such as running statistics; values, never differences
  Tree data = Tree::Table();
  /// A task's has `model_version`, and perhaps `params` with `learning_rate`, `batch_size` and `num_epochs`.
  /// A trained result's has `dataset_size`, `batch_size`, `num_epochs`, `lr` and `loss`; the server gets the
  /// first and the last.
  Tree meta = Tree::Table();
};

/// An app's examples, a batch at a time, so that they need not fit in memory.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual Result<int64_t> size() = 0;
  /// Overwrites `batch`, whose memory it may reuse, with the next `count` examples. No call asks for more
  /// than `size()` leaves; fewer, or none, end the pass. Types are converted to the model's, with no scaling.
  virtual Status get_next_batch(int64_t count, Batch& batch) = 0;
  /// Comes before each pass, the first too. Shuffling is up to the data set.
  virtual Status reset() = 0;

  /// Not null if the examples can be read in any order. The trainer then shuffles them as the job says.
  virtual const redpoll::Dataset* random_access() const { return nullptr; }
};

/// With these, a device computes the same bits as a simulated one with the same id and examples.
std::shared_ptr<Dataset> dataset_of(std::shared_ptr<const redpoll::Dataset> examples);

class DataSource {
 public:
  virtual ~DataSource() = default;

  /// Asked once for each task, with "train", or "evaluate" for held-out data. Null stands for no examples.
  virtual Result<std::shared_ptr<Dataset>> get_dataset(std::string_view type, Context& context) = 0;
};

/// Gives the same data sets to every task. Either may be null.
std::shared_ptr<DataSource> source_of(std::shared_ptr<Dataset> training, std::shared_ptr<Dataset> held_out);

enum class Role : uint8_t { kTransform, kFilter, kExecutor, kEventHandler, kOptimizer, kLoss, kOther };

/// What a registry builds. One of role `kOther` serves only as an argument of other components.
class Component {
 public:
  virtual ~Component() = default;

  virtual Role role() const { return Role::kOther; }
};

/// The base of the components that have this role.
template <Role kOwnRole>
class ComponentIn : public Component {
 public:
  static constexpr Role kRole = kOwnRole;
  Role role() const final { return kRole; }
};

class Transform : public ComponentIn<Role::kTransform> {
 public:
  /// Changes or replaces the batch's tensors, before they are fitted to the model. One that augments should
  /// draw from `context.random`, and do nothing unless `context.is_training`.
  virtual Status transform(Batch& batch, Context& context, const AbortSignal& abort) = 0;
};

class Filter : public ComponentIn<Role::kFilter> {
 public:
  /// Changes a task on its way in, or a result on its way out.
  virtual Status filter(Dxo& dxo, Context& context, const AbortSignal& abort) = 0;
};

class Executor : public ComponentIn<Role::kExecutor> {
 public:
  /// A result of kind `kModel` or `kModelDiff` has the task's names and shapes; if it has no buffers, they
  /// stay as they came. An error of kind `kCancelled` gives the task back.
  virtual Result<Dxo> execute(const Dxo& task, Context& context, const AbortSignal& abort) = 0;
};

constexpr const char* kBeforeTrain = "before_train";      // {time}, in seconds since the Unix epoch
constexpr const char* kAfterTrain = "after_train";        // {time}, and the executor's result
constexpr const char* kLossGenerated = "loss_generated";  // {loss, epoch, iter}; iter restarts each epoch

struct Event {
  std::string_view type;
  Tree data;
  const Dxo* result = nullptr;
};

class EventHandler : public ComponentIn<Role::kEventHandler> {
 public:
  virtual Status handle_event(const Event& event, Context& context, const AbortSignal& abort) = 0;
};

/// For a trainer's argument `optimizer`.
class OptimizerChoice : public ComponentIn<Role::kOptimizer> {
 public:
  Optimizer optimizer;  // its learning rate serves if neither the task nor the trainer has one
};

/// For a trainer's argument `loss_fn`.
class Loss : public ComponentIn<Role::kLoss> {
 public:
  /// Gives a copy of the task's model its loss, as `set_loss` does.
  virtual Status attach(Model& model) = 0;
};

using Components = std::map<std::string, std::shared_ptr<Component>, std::less<>>;

/// What the components of one task share. Each task has a fresh one.
struct Context {
  std::string job_name;
  std::string job_id;
  std::string device;
  std::string task_name;  // "train" or "evaluate"
  std::string task_id;
  int64_t version = 0;  // of the model
  uint64_t seed = 0;    // the job's

  /// Its programs and frozen state. What training changes is in the task's DXO, and not here.
  std::shared_ptr<const Model> model;
  std::optional<LocalTraining> local;  // the job's settings, which only our protocol sends
  std::shared_ptr<DataSource> data_source;
  /// The job's private layers, which no filter sees; empty before the device's first accepted update. An
  /// executor that trains them leaves their new values here.
  NamedTensors private_tensors;
  int64_t top_k = kDefaultTopK;  // for an evaluation
  Tree data_settings;            // the job's `[data]` without its transforms, for a source that reads files
  Components components;         // the job's, by name
  std::vector<std::shared_ptr<EventHandler>> handlers;
  UploadTerms upload;               // what the job asks to be done with the update, which takes memory too
  int64_t memory_ceiling = 0;       // bytes; 0 for none
  int threads = 1;                  // as for `Trainer::set_threads`
  std::function<bool()> may_train;  // may be empty
  /// A runner of `model` that the host lends to the built-in trainer, which spares it compiling; may be null.
  TaskRunner* lent_runner = nullptr;
  const TrainingHook* strategy = nullptr;  // the one that `local` names, for the built-in trainer

  /// For the transform that is being called; from the seed, device, version, epoch, step and its index.
  RandomKey random{0};
  bool is_training = false;

  std::map<std::string, Tree, std::less<>> properties;  // for components to leave each other notes
  /// What the server is told if the task fails: no_data, memory, unsupported or failed.
  std::string decline_reason = "failed";

  /// Calls the handlers in order, up to the first that fails.
  Status fire(const Event& event, const AbortSignal& abort);
};

}  // namespace redpoll::sdk
