#include "device/task/task.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "device/task/prefix.h"
#include "device/update/sparse_rows.h"

namespace redpoll {
namespace {

// `difference` may be `after`'s own memory.
void subtract_into(const Tensor& after, const Tensor& before, float* difference) {
  if (after.dtype() != DType::kFloat32 || before.dtype() != DType::kFloat32) {
    subtract_into(Tensor(after.view(), DType::kFloat32), Tensor(before.view(), DType::kFloat32), difference);
    return;
  }
  const std::span<const float> ends = after.as<float>();
  const std::span<const float> starts = before.as<float>();
  for (size_t i = 0; i < ends.size(); ++i) difference[i] = ends[i] - starts[i];
}

// Where a part's differences go, once the update's rows are known up to that part.
float* room_for(const UpdatePart& part, Update& update) {
  const size_t end = part.offset + part.size - omitted_by(update.rows);
  if (update.differences.size() < end) update.differences.resize(end);
  return held_of(update.differences, update.rows, part).data();
}

}  // namespace

void subtract(Tensor& after, const Tensor& before) {
  if (after.dtype() != DType::kFloat32) after = Tensor(after.view(), DType::kFloat32);
  subtract_into(after, before, after.as<float>().data());
}

Status check_enough(const BatchSource& source, const Batching& batching) {
  if (source.size == 0) return invalid(source.name(), ": there are no examples");
  if (batch_count(source.size, batching) == 0) {
    return invalid(source.name(), ": ", source.size, " examples do not fill one batch of ",
                   batching.shortest_kept(), ", and a shorter batch is dropped");
  }
  return {};
}

Result<UpdateLayout> find_update_layout(const Model& model) {
  const StateUse use = RP_TRY(state_use(model));
  return update_layout(model, use.written, use.tables);
}

Result<TaskRunner> TaskRunner::create(std::shared_ptr<const Model> model) {
  Trainer trainer = RP_TRY(Trainer::create(std::move(model)));
  UpdateLayout layout = RP_TRY(find_update_layout(trainer.model()));
  return TaskRunner(std::move(trainer), std::move(layout));
}

TaskRunner::TaskRunner(Trainer trainer, UpdateLayout layout)
    : trainer_(std::move(trainer)), layout_(std::move(layout)) {}

Status TaskRunner::run(const Task& task, const Dataset& dataset, const TaskHooks& hooks, Update& update) {
  RP_TRY(load(task));
  const bool rests = task.never_declines && batch_count(dataset.size(), task.local.batching) == 0;
  const std::optional<double> loss =
      rests ? std::nullopt : RP_TRY(train(task, BatchSource::of(dataset), hooks));
  update.has_loss = rests || has_loss_;
  update.is_clipped = false;
  update.ring.clear();
  update.loss = loss.value_or(0);
  update.examples = loss || task.never_declines ? std::max<int64_t>(1, dataset.size()) : 0;
  collect(task, update);
  return {};
}

Status TaskRunner::load(const NamedTensors& weights, const NamedTensors* own) {
  loaded_version_.reset();
  return load_rows(weights, own, {});
}

Status TaskRunner::load(const Task& task) {
  if (!task.rows_differing_from) return load(*task.weights, task.own.get());
  const std::optional<int64_t> before = std::exchange(loaded_version_, std::nullopt);
  RowSelection differing;
  if (before) differing = *before == task.version ? no_rows_of(layout_) : task.rows_differing_from(*before);
  RP_TRY(load_rows(*task.weights, task.own.get(), differing));
  loaded_version_ = task.version;
  return {};
}

Status TaskRunner::load_rows(const NamedTensors& weights, const NamedTensors* own,
                             const RowSelection& differing) {
  if (weights.size() != layout_.parts.size()) {
    return invalid("the task has ", weights.size(), " weights, but the model trains ", layout_.parts.size());
  }
  for (size_t i = 0; i < weights.size(); ++i) {
    const Shape& shape = trainer_.model().state[layout_.parts[i].state_index].value.shape();
    if (weights[i].name != layout_.parts[i].name || weights[i].tensor.shape() != shape) {
      return invalid("the task's weights have ", quote(weights[i].name), " of shape ",
                     weights[i].tensor.shape(), " where the model has ", quote(layout_.parts[i].name),
                     " of shape ", shape);
    }
  }
  for (size_t i = 0; i < weights.size(); ++i) {
    const TableRows* table = rows_of(differing, layout_.parts[i]);
    trainer_.write_table(layout_.parts[i].state_index, weights[i].tensor,
                         table != nullptr ? std::optional(std::span(table->rows)) : std::nullopt);
  }
  for (const size_t index : layout_.private_indices) {
    const StateTensor& first = trainer_.model().state[index];
    const Tensor* held = own != nullptr ? find_tensor(*own, first.name) : nullptr;
    trainer_.write_state(index, held != nullptr ? *held : first.value);
  }
  return {};
}

NamedTensors TaskRunner::private_tensors() {
  NamedTensors tensors = std::exchange(algorithm_state_, {});
  for (const size_t index : layout_.private_indices) {
    const StateTensor& first = trainer_.model().state[index];
    tensors.push_back({first.name, first.value});
    trainer_.read_state(index, tensors.back().tensor);
  }
  return tensors;
}

Result<int64_t> TaskRunner::take_steps(LocalTask& local, const TaskHooks& hooks) {
  TaskBatches& batches = local.batches;
  batches.rewind();
  local.loss.reset();
  double loss_sum = 0;
  int64_t seen = 0;
  int64_t steps = 0;
  for (StepReport report{.epoch = -1};; ++steps) {
    const std::optional<BatchView> batch = RP_TRY(batches.next());
    if (!batch) return steps;
    RP_TRY(local.before_step(*batch));
    if (hooks.learning_rate && report.epoch != batches.epoch())
      RP_TRY(trainer_.set_learning_rate(hooks.learning_rate(batches.epoch())));
    report = {.epoch = batches.epoch(), .step = batches.step(), .examples = batch->data[0].shape[0]};
    local.loss = report.loss = RP_TRY(trainer_.step(*batch, batches.rows()));
    if (hooks.on_step) hooks.on_step(report);
    if (!std::isfinite(report.loss)) return steps + 1;
    loss_sum += static_cast<double>(report.loss) * static_cast<double>(report.examples);
    seen += report.examples;
    local.loss = loss_sum / static_cast<double>(seen);
  }
}

Result<std::optional<double>> TaskRunner::train(const Task& task, const BatchSource& source,
                                                const TaskHooks& hooks) {
  const Batching& batching = task.local.batching;
  if (task.local.epochs < 1 || batching.batch_size < 1) {
    return invalid("the task asks for ", task.local.epochs, " epochs at batch size ", batching.batch_size);
  }
  RP_TRY(check_enough(source, batching));
  if (source.dataset != nullptr && source.dataset->layout().sequences) trainer_.keep_plans(task.plan_bytes);
  trainer_.keep_prefix(source.size, may_keep_prefix(task, source, trainer_.model()) ? task.prefix_bytes : 0);
  TaskBatches batches(source, trainer_.model(), task.local, task.transform, task.key());
  algorithm_state_.clear();
  const auto before_step = [&](const BatchView& batch) -> Status {
    if (hooks.cancelled && hooks.cancelled()) return Error{ErrorKind::kCancelled, "interrupted"};
    trainer_.set_step_options(
        {.precision = task.local.precision, .memory_ceiling = hooks.admit ? RP_TRY(hooks.admit(batch)) : 0});
    return {};
  };
  LocalTask local{.local = task.local,
                  .layout = layout_,
                  .trainer = trainer_,
                  .batches = batches,
                  .own = algorithm_state_,
                  .device = task.device,
                  .version = task.version,
                  .examples = source.size,
                  .key = task.key(),
                  .before_step = before_step,
                  .take_steps = [&](LocalTask& self) { return take_steps(self, hooks); }};
  const Algorithm algorithm = algorithm_for(task.local);
  const TrainingHook& hook = task.strategy != nullptr ? *task.strategy : algorithm.train;
  if (hook) {
    for (const NamedTensor& own : task.own ? std::span(*task.own) : std::span<const NamedTensor>()) {
      if (own.name.starts_with(kAlgorithmPrefix) && own.name != kResidual) algorithm_state_.push_back(own);
    }
    RP_TRY(hook(local));
  } else {
    RP_TRY(local.descend(algorithm.correction));
  }
  has_loss_ = local.loss || task.strategy == nullptr;
  return has_loss_ ? local.loss : 0;
}

// Puts the rows that training has written after the update's earlier parts, if the trainer knows them.
bool TaskRunner::collect_rows(const UpdatePart& part, const Tensor& start, Update& update) {
  const std::optional<WrittenRows> written = trainer_.written_rows(part.state_index);
  if (!written || start.dtype() != DType::kFloat32) return false;
  update.rows.push_back(
      {part.offset, part.size, part.row_size, {written->rows.begin(), written->rows.end()}});
  float* differences = room_for(part, update);
  const float* starts = start.as<float>().data();
  for_each_run(update.rows, part, [&](size_t first, size_t position, size_t count) {
    for (size_t i = 0; i < count; ++i)
      differences[position + i] = written->table[first + i] - starts[first + i];
  });
  return true;
}

void TaskRunner::collect(const Task& task, Update& update) {
  const NamedTensors& start = *task.weights;
  update.rows.clear();
  if (!task.sends_rows) update.differences.resize(layout_.differences);
  trained_.resize(layout_.parts.size());
  update.values.resize(layout_.values);
  update.counters.resize(layout_.counters);
  for (size_t i = 0; i < layout_.parts.size(); ++i) {
    const UpdatePart& part = layout_.parts[i];
    const Tensor& like = trainer_.model().state[part.state_index].value;
    if (task.sends_rows && part.row_size > 0 && collect_rows(part, start[i].tensor, update)) continue;
    Tensor& trained = trained_[i];
    if (trained.shape() != like.shape()) trained = Tensor(like.dtype(), like.shape());
    trainer_.read_state(part.state_index, trained);
    const auto copy_to = [&]<class T>(std::vector<T>& numbers) {
      convert_elements(trained.bytes().data(), trained.dtype(), numbers.data() + part.offset, dtype_of<T>(),
                       part.size);
    };
    switch (part.kind) {
      case PartKind::kDifference: subtract_into(trained, start[i].tensor, room_for(part, update)); break;
      case PartKind::kValue: copy_to(update.values); break;
      case PartKind::kCounter: copy_to(update.counters); break;
      case PartKind::kServed: break;
    }
  }
  update.differences.resize(layout_.differences - omitted_by(update.rows));
}

}  // namespace redpoll
