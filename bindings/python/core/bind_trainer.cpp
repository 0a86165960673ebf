// Optimiser settings and the trainer.
#include <nanobind/stl/optional.h>

#include "device/algorithms/algorithm.h"
#include "device_adapters.h"
#include "locked_trainer.h"

namespace redpoll::python {
namespace {

using namespace nb::literals;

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
