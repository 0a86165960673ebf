#include "simulation_hooks.h"

#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "host/simulator/simulate.h"
#include "numpy_arrays.h"

namespace redpoll::python {
namespace {

std::vector<double> score_in_python(nb::handle metrics, const Model& model, MetricInputs inputs) {
  nb::list outputs;
  for (std::optional<Tensor>& output : inputs.outputs)
    outputs.append(output ? to_numpy(std::move(*output)) : nb::none());
  const auto found = model.metadata.find("output_structure");
  const nb::str structure = to_str(found != model.metadata.end() ? found->second : "");
  return nb::cast<std::vector<double>>(metrics(structure, outputs, to_numpy(std::move(inputs.targets))));
}

/// A round while `on_round` runs. Its methods keep the GIL, so that the call cannot return under them.
struct LentRound {
  RoundReport* report = nullptr;

  RoundReport& get() const {
    if (report == nullptr) throw std::runtime_error("the round's on_round has returned");
    return *report;
  }
};

}  // namespace

CustomMetrics custom_metrics_from(nb::handle metrics, const PythonGuard& guard) {
  if (metrics.is_none()) return {};
  return [held = share_with_gil<nb::object>(nb::borrow(metrics)), guard](
             const Model& model, MetricInputs inputs) -> Result<std::vector<double>> {
    std::vector<double> values;
    RP_TRY(guard("metrics", [&] { values = score_in_python(*held, model, std::move(inputs)); }));
    return values;
  };
}

void report_to_python(nb::handle on_round, RoundReport& report) {
  const nb::object lent = nb::cast(LentRound{&report});
  const auto take_back = [](LentRound* round) { round->report = nullptr; };
  const std::unique_ptr<LentRound, decltype(take_back)> loan(&nb::cast<LentRound&>(lent), take_back);
  on_round(to_str(to_json(record_of(report))), lent);
}

void bind_simulation_hooks(nb::module_& module) {
  nb::class_<LentRound>(module, "LentRound")
      .def("weights", [](const LentRound& round) { return to_numpy(round.get().weights()); })
      .def("model",
           [](const LentRound& round) {
             return SharedModel{std::make_shared<const Model>(round.get().model())};
           })
      .def("stop", [](const LentRound& round) { round.get().asks_to_stop = true; });
}

}  // namespace redpoll::python
