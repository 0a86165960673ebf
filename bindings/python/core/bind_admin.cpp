// The subcommands of `redpoll job`, for the package's `Admin`.
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "cli/services/job.h"

namespace redpoll::python {
namespace {

nb::str job_command(const std::vector<nb::bytes>& encoded, const nb::bytes& token) {
  const std::vector<std::string> arguments = to_strings(encoded);
  JobOptions defaults{.token = to_string(token)};
  bool is_interrupted = false;
  defaults.http.cancelled = [&] {
    const HeldGil held;
    return is_interrupted = is_interrupted || PyErr_CheckSignals() != 0;
  };
  Result<Tree> reply = without_gil([&] { return run_job_command(arguments, defaults); });
  if (is_interrupted) throw nb::python_error();
  return to_str(to_json(or_raise(std::move(reply))));
}

}  // namespace

void bind_admin(nb::module_& module) { module.def("job_command", job_command); }

}  // namespace redpoll::python
