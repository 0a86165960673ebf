// Optimiser settings and the trainer.
#include <nanobind/stl/optional.h>

#include <mutex>
#include <vector>

#include "bindings.h"
#include "borrowed_array.h"
#include "device/algorithms/algorithm.h"
#include "device_adapters.h"
#include "engine/runtime/trainer.h"
#include "numpy_arrays.h"

namespace redpoll::python {
namespace {

using namespace nb::literals;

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
      : trainer_(or_raise(without_gil([&] { return Trainer::create(shared.model, optimizer); }))),
        data_count_(data_inputs(*shared.model).size()),
        target_count_(target_inputs(*shared.model).size()) {
    trainer_.seed(RandomKey(seed));
    or_raise(trainer_.set_threads(threads));
    StepOptions step;
    or_raise(read_options(options_of(step), tree_from(options)));
    step.evaluation_precision = step.precision;
    trainer_.set_step_options(step);
  }

  std::optional<float> step(nb::handle x, nb::handle y) { return on_batch<float>(&Trainer::step, x, y); }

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
    return to_numpy(or_raise(locked([&] { return trainer_.predict(data.views()); })));
  }

  nb::dict state_dict() {
    return to_numpy(locked([&] { return trainer_.state_dict(); }));
  }

  void load_state_dict(const nb::dict& arrays) {
    const NamedTensors tensors = to_tensors(arrays);
    or_raise(locked([&] {
      const Status loaded = trainer_.load_state_dict(tensors);
      has_loaded_ |= loaded.ok();
      return loaded;
    }));
  }

  /// The model with the weights of this moment. It shares the base, unless that may have been replaced.
  SharedModel snapshot() {
    return {std::make_shared<const Model>(locked([&] {
      Model model = trainer_.model();
      for (size_t index = 0; index < model.state.size(); ++index) {
        StateTensor& state = model.state[index];
        if (!state.in_state_dict() || (state.in_base() && !has_loaded_)) continue;
        Tensor value(state.dtype(), state.shape());
        trainer_.read_state(index, value);
        if (state.assign(value)) model.metadata.erase(kPrivacyStampKey);
      }
      return model;
    }))};
  }

  void reset_optimizer(const Optimizer& optimizer) {
    or_raise(locked([&] { return trainer_.reset_optimizer(optimizer); }));
  }

  void set_learning_rate(double rate) {
    or_raise(locked([&] { return trainer_.set_learning_rate(rate); }));
  }

 private:
  /// Runs `work` under the trainer's mutex. The GIL is released first, so the two locks cannot deadlock.
  template <class Work>
  std::invoke_result_t<Work> locked(Work work) {
    const ReleasedGil released;
    const std::lock_guard lock(mutex_);
    return work();
  }

  template <class T>
  std::optional<T> on_batch(Result<T> (Trainer::*method)(const BatchView&), nb::handle x, nb::handle y) {
    BorrowedArrays data(data_count_);
    BorrowedArrays targets(target_count_);
    if (!data.borrow(x) || !targets.borrow(y)) return std::nullopt;
    return or_raise(locked([&] { return (trainer_.*method)({data.views(), targets.views()}); }));
  }

  Trainer trainer_;
  size_t data_count_;
  size_t target_count_;
  bool has_loaded_ = false;
  std::mutex mutex_;
};

// From a dict of training options by name.
Optimizer optimizer_from(nb::handle options) {
  LocalTraining local;
  or_raise(read_options(local, tree_from(options)));
  return corrected_optimizer(local);
}

}  // namespace

void bind_trainer(nb::module_& module) {
  nb::class_<Optimizer>(module, "Optimizer").def_static("from_options", optimizer_from);

  nb::class_<LockedTrainer>(module, "Trainer")
      .def(nb::init<const SharedModel&, const Optimizer&, uint64_t, int, nb::handle>())
      .def("step", &LockedTrainer::step, "x"_a.none(), "y"_a.none())
      .def("gradients", &LockedTrainer::gradients, "x"_a.none(), "y"_a.none())
      .def("evaluate", &LockedTrainer::evaluate, "x"_a.none(), "y"_a.none())
      .def("predict", &LockedTrainer::predict, "x"_a.none())
      .def("state_dict", &LockedTrainer::state_dict)
      .def("snapshot", &LockedTrainer::snapshot)
      .def("load_state_dict", &LockedTrainer::load_state_dict)
      .def("reset_optimizer", &LockedTrainer::reset_optimizer)
      .def("set_learning_rate", &LockedTrainer::set_learning_rate);
}

}  // namespace redpoll::python
