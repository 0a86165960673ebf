#include "device/components/trainer.h"

#include <algorithm>
#include <utility>

#include "base/platform/cores.h"
#include "device/components/settings.h"
#include "device/data/fit.h"
#include "device/data/images/pixels.h"
#include "device/task/memory.h"
#include "device/task/prefix.h"
#include "device/task/scoring.h"
#include "device/task/task.h"
#include "engine/runtime/threads.h"

namespace redpoll::sdk {
namespace {

// One call of the trainer. The compiled model lives only this long, so an idle device does not hold it.
class Execution {
 public:
  Execution(const Dxo& given, Context& context, const AbortSignal& abort, std::shared_ptr<const Model> model,
            Task task)
      : given_(given), context_(context), abort_(abort), model_(std::move(model)), task_(std::move(task)) {}

  Result<Dxo> train(bool as_difference) {
    RP_TRY(open_data("train"));
    fit_batching();
    if (const Status enough = check_enough(source_, task_.local.batching); !enough.ok())
      return declined("no_data", enough.error());
    TaskRunner& runner = *RP_TRY(load());

    StepReport first;  // of the epoch
    Status handled;
    TaskHooks hooks;
    hooks.on_step = [&](const StepReport& report) {
      if (report.epoch != first.epoch || report.step < first.step) first = report;
      if (context_.handlers.empty()) return;
      Tree::Table data{
          {"loss", double{report.loss}}, {"epoch", report.epoch}, {"iter", report.step - first.step}};
      handled = context_.fire({kLossGenerated, std::move(data)}, abort_);
    };
    hooks.cancelled = [&] { return !handled.ok() || !check_may_go_on(context_, abort_).ok(); };
    if (context_.memory_ceiling > 0) hooks.admit = [&](const BatchView& batch) { return admit(batch); };
    const Result<std::optional<double>> loss = runner.train(task_, source_, hooks);
    RP_TRY(handled);
    if (!RP_TRY(loss))
      return declined("no_data", invalid(source_.name(), " gave no batch with a label to learn from"));

    update_own(context_.private_tensors, runner.private_tensors());
    Dxo result = collect(runner, as_difference);
    result.meta = Tree::Table{{"dataset_size", source_.size},
                              {"batch_size", task_.local.batching.batch_size},
                              {"num_epochs", task_.local.epochs},
                              {"lr", task_.local.optimizer.rate()},
                              {"loss", runner.has_loss() ? Tree(*loss) : Tree()}};
    return result;
  }

  Result<Dxo> evaluate() {
    RP_TRY(open_data("evaluate"));
    fit_batching();
    if (context_.memory_ceiling > 0) threads_ = 1;  // which scoring's memory is counted for
    TaskRunner& runner = *RP_TRY(load());
    RP_TRY(write_tensors(runner.trainer(), personal_weights(context_.private_tensors)));
    const auto cancelled = [&] { return !check_may_go_on(context_, abort_).ok(); };
    const auto admit_batch = [&](int64_t bytes) {
      return admit_bytes(scoring_memory_bytes(*model_, runner.layout(), bytes));
    };
    const Score score =
        RP_TRY(score_held_out(runner.trainer(), task_, source_, context_.top_k, cancelled, admit_batch));
    if (score.loss_weight == 0)
      return declined("no_data", invalid(source_.name(), " gave no label to score"));
    Dxo result{kMetrics};
    result.data = tree_of(score);
    result.meta = Tree::Table{{"dataset_size", source_.size}};
    return result;
  }

 private:
  Error declined(const char* reason, Error error) {
    context_.decline_reason = reason;
    return error;
  }

  Status open_data(const char* type) {
    dataset_ = RP_TRY(context_.data_source->get_dataset(type, context_).within("the data source"));
    if (dataset_) {
      source_.dataset = dataset_->random_access();
      source_.size = source_.dataset != nullptr ? source_.dataset->size()
                                                : RP_TRY(dataset_->size().within(source_.name()));
    }
    if (source_.size <= 0)
      return declined("no_data",
                      invalid(source_.name(), " is empty: there are no examples to ", type, " on"));
    if (source_.dataset != nullptr) RP_TRY(mark_pixels());
    source_.reset = [this] { return dataset_->reset(); };
    source_.read = [this](int64_t count, Batch& batch) { return dataset_->get_next_batch(count, batch); };
    return {};
  }

  // A Python app's transforms get its arrays of bytes as they are, like a stream's, and may scale them.
  Status mark_pixels() {
    if (task_.transform && !source_.dataset->layout().columns[0].array_name.empty()) return {};
    marked_ = RP_TRY(with_pixels_of(*model_, {dataset_, source_.dataset}));
    source_.dataset = marked_.get();
    return {};
  }

  void fit_batching() {
    Batching& batching = task_.local.batching;
    if (const std::optional<int64_t> fixed = fixed_batch_size(*model_)) {
      batching.batch_size = batching.smallest = *fixed;
      batching.drop_last = true;
    } else if (!context_.local && source_.dataset != nullptr && source_.dataset->layout().sequences) {
      batching.smallest = smallest_batch(*model_);  // any batch may end where the length changes
    } else if (!context_.local && source_.size % batching.batch_size != 0) {
      batching.smallest =
          source_.size % batching.batch_size == 1 ? smallest_batch(*model_) : batch_range(*model_).smallest;
    }
    batching.smallest = std::clamp<int64_t>(batching.smallest, 1, batching.batch_size);
  }

  Status admit_bytes(int64_t needed) {
    const int64_t ceiling = context_.memory_ceiling;
    return ceiling > 0 && needed > ceiling ? declined("memory", too_much_memory(needed, ceiling)) : Status();
  }

  // Threads take some memory of their own. They get only what a frozen prefix cannot use, since keeping that
  // may change rounding.
  Status admit_threads(const std::vector<Shape>& shapes, const TaskMemory& memory) {
    const StepProfile shared = RP_TRY(describe_step_on(threads_, *model_, corrected_optimizer(task_.local),
                                                       shapes, {.memory_ceiling = memory.step_ceiling}));
    const int64_t kept =
        task_.plan_bytes + (may_keep_prefix(task_, source_, *model_) ? task_.prefix_bytes : 0);
    if (memory.bytes + kept + shared.bytes() - memory.step.bytes() <= context_.memory_ceiling) return {};
    threads_ = 1;
    return runner_ ? runner_->trainer().set_threads(1) : Status();
  }

  Status admit_shapes(const std::vector<Shape>& shapes) {
    for (const Shape& shape : shapes) RP_TRY(checked_element_count(shape).within("the batch is too large"));
    const UpdateLayout layout = RP_TRY(find_update_layout(*model_));
    const bool are_texts = source_.dataset != nullptr && source_.dataset->layout().sequences;
    const int64_t plans = are_texts ? 2 : plan_count(source_.size, task_.local.batching);
    const int64_t held = algorithm_bytes(task_.local, *model_, layout, plans);
    TaskMemory memory = RP_TRY(task_memory(*model_, layout, corrected_optimizer(task_.local), shapes, plans,
                                           context_.memory_ceiling - held, context_.upload));
    memory.bytes += held;
    RP_TRY(admit_bytes(memory.bytes));
    step_ceiling_ = memory.step_ceiling;
    const int64_t spare = context_.memory_ceiling - memory.bytes;
    task_.plan_bytes = std::min(task_.plan_bytes, are_texts ? spare / 2 : 0);
    task_.prefix_bytes = std::min(task_.prefix_bytes, spare - task_.plan_bytes);
    if (platform::kHasThreads && threads_ != 1) RP_TRY(admit_threads(shapes, memory));
    admitted_ = 0;
    for (const Shape& shape : shapes) admitted_ += element_count(shape);
    return {};
  }

  // Sequences may grow from batch to batch.
  Result<int64_t> admit(const BatchView& batch) {
    int64_t elements = 0;
    for (const TensorView& input : batch.data) elements += input.size();
    if (elements <= admitted_) return step_ceiling_;
    std::vector<Shape> shapes;
    for (const TensorView& input : batch.data) shapes.emplace_back(input.shape.begin(), input.shape.end());
    RP_TRY(admit_shapes(shapes));
    return step_ceiling_;
  }

  std::vector<Shape> expected_batch() const {
    const int64_t rows = std::min(task_.local.batching.batch_size,
                                  std::max(source_.size, task_.local.batching.shortest_kept()));
    if (source_.dataset != nullptr) {
      if (Result<DataLayout> layout = fit_layout(*source_.dataset, *model_); layout.ok()) {
        layout->columns.resize(layout->data_count);
        return batch_shapes(*layout, rows);
      }
    }
    return example_batch(*model_, rows);
  }

  // Not if a filter has added a frozen tensor to the task, which would stay in the runner for later tasks.
  bool can_borrow_runner() const {
    if (context_.lent_runner == nullptr || model_ != context_.model) return false;
    const auto is_trained = [&](const NamedTensor& given) {
      return std::ranges::count(context_.lent_runner->layout().parts, given.name, &UpdatePart::name) > 0;
    };
    return std::ranges::all_of(given_.weights, is_trained) && std::ranges::all_of(given_.buffers, is_trained);
  }

  Result<TaskRunner*> load() {
    if (context_.memory_ceiling > 0) RP_TRY(admit_shapes(expected_batch()));
    if (!can_borrow_runner()) runner_ = RP_TRY(TaskRunner::create(model_).within("the model"));
    TaskRunner& runner = runner_ ? *runner_ : *context_.lent_runner;
    if (platform::kHasThreads && runner_) RP_TRY(runner.trainer().set_threads(threads_));
    if (!runner_) RP_TRY(runner.load(weights_of(*model_, runner.layout())));  // as a new one would be
    if (runner.layout().differences == 0) return invalid("the model has no parameter to train");
    for (const NamedTensors* tensors :
         {&given_.weights, &given_.buffers, &std::as_const(context_.private_tensors)}) {
      for (const auto& [name, tensor] : *tensors) {
        const auto state = std::ranges::find(model_->state, name, &StateTensor::name);
        if (state == model_->state.end() && name.starts_with(kAlgorithmPrefix)) continue;
        if (state == model_->state.end() || state->shape() != tensor.shape())
          return invalid("the task has ", quote(name), " of shape ", tensor.shape(),
                         ", which the model does not");
        runner.trainer().write_state(static_cast<size_t>(state - model_->state.begin()), tensor);
      }
    }
    return &runner;
  }

  Dxo collect(TaskRunner& runner, bool as_difference) const {
    Dxo result{as_difference ? kModelDiff : kModel};
    for (const UpdatePart& part : runner.layout().parts) {
      const Tensor& original = model_->state[part.state_index].value;
      Tensor trained(original.dtype(), original.shape());
      runner.trainer().read_state(part.state_index, trained);
      const bool is_weight = part.kind == PartKind::kDifference;
      if (is_weight && as_difference) {
        const Tensor* start = find_tensor(given_.weights, part.name);
        subtract(trained, start != nullptr ? *start : original);
      }
      (is_weight ? result.weights : result.buffers).push_back({part.name, std::move(trained)});
    }
    return result;
  }

  const Dxo& given_;
  Context& context_;
  const AbortSignal& abort_;
  std::shared_ptr<const Model> model_;
  Task task_;
  std::optional<TaskRunner> runner_;  // unless it borrows the context's
  std::shared_ptr<Dataset> dataset_;
  std::shared_ptr<const redpoll::Dataset> marked_;  // its examples, with their pixels known
  BatchSource source_;
  int threads_ = context_.threads;
  int64_t step_ceiling_ = 0;
  int64_t admitted_ = 0;  // elements of the largest batch that is known to fit the ceiling
};

class TrainerExecutor final : public Executor {
 public:
  Status configure(const Arguments& arguments) {
    arguments_ = arguments.tree;
    if (const Tree* named = given("optimizer"))
      optimizer_ = RP_TRY(in_role<OptimizerChoice>(arguments.resolve(*named), *named).within("optimizer"));
    if (const Tree* named = given("loss_fn") != nullptr ? given("loss_fn") : given("loss"))
      loss_ = RP_TRY(in_role<Loss>(arguments.resolve(*named), *named).within("loss_fn"));
    if (const Tree* named = given("transforms")) {
      const auto* list = named->as<Tree::List>();
      for (const Tree& item : list != nullptr ? std::span(*list) : std::span(named, 1))
        transforms_.push_back(RP_TRY(in_role<Transform>(arguments.resolve(item), item).within("transforms")));
    }
    const std::string_view form = given("result") ? arguments_.optional_string("result") : "difference";
    as_difference_ = form == "difference";
    if (!as_difference_ && form != "weights") return invalid(R"(result should be "difference" or "weights")");
    RP_TRY(settings_for(arguments_, optimizer_.get(), {}, {}));
    return {};
  }

  Result<Dxo> execute(const Dxo& given, Context& context, const AbortSignal& abort) override {
    if (!context.model || !context.data_source) return invalid("the context needs a model and a data source");
    std::shared_ptr<const Model> model = context.model;
    if (loss_) {
      const auto copy = std::make_shared<Model>(*model);
      RP_TRY(loss_->attach(*copy).within("loss_fn"));
      model = copy;
    }
    if (!has_loss(*model))
      return invalid("the model has no loss; export it with one, or give the trainer a loss_fn");

    std::vector<BatchTransform> steps;
    for (const std::shared_ptr<Transform>& transform : transforms_) {
      steps.emplace_back([&, number = steps.size() + 1](Batch& batch, RandomKey key, bool is_training) {
        context.random = key;
        context.is_training = is_training;
        return transform->transform(batch, context, abort).within("transform ", number);
      });
    }
    const LocalTraining local = RP_TRY(settings_for(arguments_, optimizer_.get(), given, context.local));
    Execution execution(given, context, abort, std::move(model),
                        {.seed = context.seed,
                         .device = context.device,
                         .version = context.version,
                         .local = local,
                         .transform = chain(std::move(steps)),
                         .own = {std::shared_ptr<void>(), &context.private_tensors},
                         .strategy = context.strategy});
    return context.task_name == "evaluate" ? execution.evaluate() : execution.train(as_difference_);
  }

 private:
  const Tree* given(const char* key) const { return arguments_.find_non_null(key); }

  Tree arguments_;
  std::shared_ptr<OptimizerChoice> optimizer_;
  std::shared_ptr<Loss> loss_;
  std::vector<std::shared_ptr<Transform>> transforms_;
  bool as_difference_ = true;
};

}  // namespace

Result<std::shared_ptr<Component>> make_trainer(const Arguments& arguments) {
  auto trainer = std::make_shared<TrainerExecutor>();
  RP_TRY(trainer->configure(arguments));
  return trainer;
}

Status check_may_go_on(const Context& context, const AbortSignal& abort) {
  if (!abort.triggered() && (!context.may_train || context.may_train())) return {};
  return Error{ErrorKind::kCancelled, "interrupted"};
}

}  // namespace redpoll::sdk
