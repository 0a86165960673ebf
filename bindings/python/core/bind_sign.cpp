// `redpoll sign`, for a job with a model or a strategy from Python.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "cli/services/sign.h"
#include "simulation_hooks.h"
#include "strategy.h"

namespace redpoll::python {
namespace {

std::string make_owner_key(const nb::bytes& path) {
  return or_raise(OwnerKey::create(to_string(path))).public_key();
}

// The hooks that packaging calls run on this thread, so their exceptions can go to the caller.
nb::str sign_own_job(const Job& job, const std::optional<SharedModel>& model, nb::handle hooks,
                     nb::handle metrics, const std::vector<nb::bytes>& keys, double days,
                     const nb::bytes& out, const nb::bytes& spent) {
  std::exception_ptr raised;
  const auto guard = [&](std::string_view hook, const std::function<void()>& work) -> Status {
    const HeldGil held;
    try {
      work();
      return {};
    } catch (const std::exception&) {
      raised = std::current_exception();
      return invalid(hook, " failed");
    }
  };
  const Strategy strategy = hooks.is_none() ? Strategy() : strategy_from(hooks, guard);
  const OwnJob own{.job = job,
                   .model = model ? std::optional(*model->model) : std::nullopt,
                   .strategy = hooks.is_none() ? nullptr : &strategy,
                   .metrics = custom_metrics_from(metrics, guard)};
  const SignOptions options{to_strings(keys), days, to_string(spent), to_string(out)};
  Result<Report> report = without_gil([&] { return sign_job(own, options); });
  if (raised) std::rethrow_exception(raised);
  return to_str(to_json(or_raise(std::move(report)).json));
}

}  // namespace

void bind_sign(nb::module_& module) {
  module.def("make_owner_key", make_owner_key);
  module.def("sign_job", sign_own_job, nb::arg("job"), nb::arg("model").none(), nb::arg("strategy").none(),
             nb::arg("metrics").none(), nb::arg("keys"), nb::arg("days"), nb::arg("out"), nb::arg("spent"));
}

}  // namespace redpoll::python
