// A job's privacy budget, and advice on its setting.
#include <nanobind/stl/optional.h>

#include "bindings.h"
#include "host/simulator/audit/audit.h"
#include "host/simulator/experiments/budget.h"

namespace redpoll::python {
namespace {

nb::str budget_json(const Job& job, const std::optional<SharedModel>& model, const FleetQuestion& question) {
  const JobBudget budget = or_raise(without_gil(
      [&] { return budget_of(job, model ? std::optional(*model->model) : std::nullopt, question); }));
  return to_str(to_json(summary_of(budget)));
}

}  // namespace

void bind_privacy(nb::module_& module) {
  using namespace nb::literals;
  module.attr("MIN_CANARIES") = kMinCanaries;
  module.attr("MAX_CANARIES") = kMaxCanaries;
  module.attr("MAX_ADVISED_DEVICES") = kMaxAdvisedDevices;
  module.attr("MAX_PRIVATE_ROUNDS") = kMaxPrivateRounds;
  module.def(
      "privacy",
      [](const Job& job, const std::optional<SharedModel>& model, int64_t devices,
         std::optional<double> hours, std::optional<double> epsilon, std::optional<double> delta,
         std::optional<int64_t> rounds, std::optional<int64_t> participations) {
        return budget_json(job, model, {devices, hours, epsilon, delta, rounds, participations});
      },
      "job"_a, "model"_a.none(), "devices"_a, "hours"_a.none(), "epsilon"_a.none(), "delta"_a.none(),
      "rounds"_a.none(), "participations"_a.none());
}

}  // namespace redpoll::python
