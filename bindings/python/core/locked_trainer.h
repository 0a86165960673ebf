// A trainer as the package's `Trainer` calls it.
#pragma once

#include <mutex>
#include <vector>

#include "bindings.h"
#include "borrowed_array.h"
#include "device/algorithms/local_task.h"
#include "device_adapters.h"
#include "device_call.h"
#include "engine/runtime/trainer.h"
#include "numpy_arrays.h"

namespace redpoll::python {

/// `or_raise`, where a cancelled task raises `redpoll.device.Aborted`.
template <class Outcome>
auto or_abort(Outcome outcome) {
  if (!outcome.ok() && outcome.error().kind == ErrorKind::kCancelled) {
    PyErr_SetNone(aborted_type().ptr());
    throw nb::python_error();
  }
  return or_raise(std::move(outcome));
}

/// The arrays of one argument: a tuple of as many as the model takes, the only one by itself, or None for
/// none.
class BorrowedArrays {
 public:
  explicit BorrowedArrays(size_t count) : arrays_(count), views_(count) {}

  bool borrow(nb::handle given) {
    if (!PyTuple_Check(given.ptr())) {
      return arrays_.empty() ? given.is_none() : arrays_.size() == 1 && borrow(0, given);
    }
    if (PyTuple_Size(given.ptr()) != std::ssize(arrays_)) return false;
    for (size_t i = 0; i < arrays_.size(); ++i) {
      if (!borrow(i, PyTuple_GetItem(given.ptr(), static_cast<Py_ssize_t>(i)))) return false;
    }
    return true;
  }

  std::span<const TensorView> views() const { return views_; }

 private:
  bool borrow(size_t index, nb::handle array) {
    if (!arrays_[index].borrow(array)) return false;
    views_[index] = arrays_[index].view();
    return true;
  }

  std::vector<BorrowedArray> arrays_;
  std::vector<TensorView> views_;
};

/// A trainer that any thread may call. A method that takes arrays does nothing and returns None unless they
/// are all plain; the package then converts them, or says what is wrong, and calls again.
class LockedTrainer {
 public:
  LockedTrainer(const SharedModel& shared, const Optimizer& optimizer, uint64_t seed, int threads,
                nb::handle options)
      : owned_(or_raise(without_gil([&] { return Trainer::create(shared.model, optimizer); }))),
        trainer_(&*owned_),
        data_count_(data_inputs(*shared.model).size()),
        target_count_(target_inputs(*shared.model).size()) {
    trainer_->seed(RandomKey(seed));
    or_raise(trainer_->set_threads(threads));
    StepOptions step;
    or_raise(read_options(options_of(step), tree_from(options)));
    step.evaluation_precision = step.precision;
    trainer_->set_step_options(step);
  }

  /// A task's, until `give_back`. Its steps are those of the task's loss.
  explicit LockedTrainer(LocalTask& task)
      : trainer_(&task.trainer),
        task_(&task),
        data_count_(data_inputs(task.trainer.model()).size()),
        target_count_(target_inputs(task.trainer.model()).size()) {}

  void give_back() {
    const ReleasedGil released;
    const std::lock_guard lock(mutex_);
    trainer_ = nullptr;
  }

  /// Runs `work` on the task that has lent the trainer, as `locked` does.
  template <class Work>
  auto in_task(Work work) {
    return locked([&] { return work(*task_); });
  }

  std::optional<float> step(nb::handle x, nb::handle y) {
    BorrowedArrays data(data_count_);
    BorrowedArrays targets(target_count_);
    if (!data.borrow(x) || !targets.borrow(y)) return std::nullopt;
    const BatchView batch{data.views(), targets.views()};
    return or_abort(locked([&] { return task_ != nullptr ? step_in_task(batch) : trainer_->step(batch); }));
  }

  nb::object gradients(nb::handle x, nb::handle y) {
    std::optional<Gradients> found = on_batch(&Trainer::gradients, x, y);
    if (!found) return nb::none();
    return nb::make_tuple(found->loss, to_numpy(std::move(found->tensors)));
  }

  nb::object evaluate(nb::handle x, nb::handle y) {
    std::optional<Evaluation> found = on_batch(&Trainer::evaluate, x, y);
    if (!found) return nb::none();
    return nb::make_tuple(found->loss, to_numpy(std::move(found->outputs)));
  }

  nb::object predict(nb::handle x) {
    BorrowedArrays data(data_count_);
    if (!data.borrow(x)) return nb::none();
    return to_numpy(or_raise(locked([&] { return trainer_->predict(data.views()); })));
  }

  nb::dict state_dict() {
    return to_numpy(locked([&] { return trainer_->state_dict(); }));
  }

  void load_state_dict(const nb::dict& arrays) {
    const NamedTensors tensors = to_tensors(arrays);
    or_raise(locked([&] {
      const Status loaded = trainer_->load_state_dict(tensors);
      has_loaded_ |= loaded.ok();
      return loaded;
    }));
  }

  /// The model with the weights of this moment. It shares the base, unless that may have been replaced.
  SharedModel snapshot() {
    return {std::make_shared<const Model>(locked([&] {
      Model model = trainer_->model();
      for (size_t index = 0; index < model.state.size(); ++index) {
        StateTensor& state = model.state[index];
        if (!state.in_state_dict() || (state.in_base() && !has_loaded_)) continue;
        Tensor value(state.dtype(), state.shape());
        trainer_->read_state(index, value);
        if (state.assign(value)) model.metadata.erase(kPrivacyStampKey);
      }
      if (task_ != nullptr) release_from_job(model);
      return model;
    }))};
  }

  void reset_optimizer(const Optimizer& optimizer) {
    or_raise(locked([&] { return trainer_->reset_optimizer(optimizer); }));
  }

  void set_learning_rate(double rate) {
    or_raise(locked([&] { return trainer_->set_learning_rate(rate); }));
  }

 private:
  /// Runs `work` under the trainer's mutex. The GIL is released first, so the two locks cannot deadlock.
  template <class Work>
  std::invoke_result_t<Work> locked(Work work) {
    const ReleasedGil released;
    const std::lock_guard lock(mutex_);
    if (trainer_ == nullptr) throw std::runtime_error("the task has ended, and its trainer with it");
    return work();
  }

  Result<float> step_in_task(const BatchView& batch) {
    RP_TRY(task_->before_step(batch));
    const float loss = RP_TRY(trainer_->step(batch));
    const Shape::value_type examples = batch.data[0].shape.empty() ? 1 : batch.data[0].shape[0];
    loss_sum_ += static_cast<double>(loss) * static_cast<double>(examples);
    seen_ += examples;
    task_->loss = loss_sum_ / static_cast<double>(seen_);
    return loss;
  }

  template <class T>
  std::optional<T> on_batch(Result<T> (Trainer::*method)(const BatchView&), nb::handle x, nb::handle y) {
    BorrowedArrays data(data_count_);
    BorrowedArrays targets(target_count_);
    if (!data.borrow(x) || !targets.borrow(y)) return std::nullopt;
    return or_raise(locked([&] { return (trainer_->*method)({data.views(), targets.views()}); }));
  }

  std::optional<Trainer> owned_;
  Trainer* trainer_;  // null once it has been given back
  LocalTask* task_ = nullptr;
  double loss_sum_ = 0;  // of its steps in that task
  int64_t seen_ = 0;
  size_t data_count_;
  size_t target_count_;
  bool has_loaded_ = false;
  std::mutex mutex_;
};

}  // namespace redpoll::python
