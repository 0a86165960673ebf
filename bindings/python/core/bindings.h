// The parts of the extension. The package's Python code checks users' arguments before they come here, and
// _core.pyi describes what each part defines.
#pragma once

#include <memory>

#include "engine/model/model.h"
#include "interpreter.h"

namespace redpoll::python {

/// Never changed once made, so trainers and threads share it freely.
struct SharedModel {
  std::shared_ptr<const Model> model;
};

void bind_admin(nb::module_& module);
void bind_bundle(nb::module_& module);
void bind_components(nb::module_& module);
void bind_exir(nb::module_& module);
void bind_model(nb::module_& module);
void bind_predictor(nb::module_& module);
void bind_privacy(nb::module_& module);
void bind_private_layers(nb::module_& module);
void bind_record(nb::module_& module);
void bind_runner(nb::module_& module);
void bind_serve(nb::module_& module);
void bind_sign(nb::module_& module);
void bind_grid(nb::module_& module);
void bind_simulate(nb::module_& module);
void bind_simulation_hooks(nb::module_& module);
void bind_store(nb::module_& module);
void bind_strategy(nb::module_& module);
void bind_tokenizer(nb::module_& module);
void bind_trainer(nb::module_& module);

}  // namespace redpoll::python
