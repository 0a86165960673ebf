// The extension's entry point.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "cli/cli.h"
#include "encoded_examples.h"
#include "engine/runtime/machine.h"
#include "python_table.h"

namespace redpoll::python {
namespace {

int run_command(const std::vector<nb::bytes>& encoded) {
  const std::vector<std::string> arguments = to_strings(encoded);
  return without_gil([&] { return run_command_line(arguments); });
}

}  // namespace

NB_MODULE(_core, module) {
  // Objects that a daemon thread still holds at exit are no fault of the user's.
  nb::set_leak_warnings(false);

  module.attr("VERSION") = REDPOLL_VERSION;
  module.attr("MAX_RANK") = kMaxRank;
  module.attr("MAX_ELEMENTS") = kMaxElements;
  module.attr("MAX_DATA_BYTES") = kMaxDataBytes;
  module.def("available_instruction_sets", available_instruction_sets);
  module.def("active_instruction_set", [] { return or_raise(active_instruction_set()); });
  module.def("run_command_line", run_command);
  bind_model(module);
  bind_admin(module);
  bind_bundle(module);
  bind_components(module);
  bind_encoded_examples(module);
  bind_exir(module);
  bind_predictor(module);
  bind_private_layers(module);
  bind_record(module);
  bind_runner(module);
  bind_simulate(module);
  bind_simulation_hooks(module);
  bind_privacy(module);
  bind_serve(module);
  bind_sign(module);
  bind_grid(module);
  bind_store(module);
  bind_tokenizer(module);
  bind_trainer(module);
  bind_strategy(module);
  lend_parquet_reader();
}

}  // namespace redpoll::python
