// A server inside this process, with a job and a strategy from Python.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <thread>

#include "bindings.h"
#include "cli/services/serve.h"
#include "services/common/log.h"
#include "simulation_hooks.h"
#include "strategy.h"

namespace redpoll::python {
namespace {

// Whether this is a thread of a server that calls into Python.
thread_local bool runs_hooks = false;

// The program may end while a hook runs. Its thread is then parked before any frame of ours unwinds.
nb::object call_or_park(nb::handle hook, const nb::args& arguments) {
  PyObject* result = nullptr;
  try {
    result = PyObject_Call(hook.ptr(), arguments.ptr(), nullptr);
  } catch (...) {
    park_thread();
  }
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

/// The GIL guards its members.
class Serving {
 public:
  /// `hooks` is the package's `Hooks` and `metrics` its `Metrics`, or None. `describe` gives an exception's
  /// line and its traceback.
  void run(const Job& job, const std::optional<SharedModel>& model, nb::handle hooks, nb::handle metrics,
           const std::vector<nb::bytes>& options, nb::handle on_listening, nb::handle on_end,
           nb::handle describe) {
    starter_ = std::this_thread::get_id();
    const auto guard = [&](std::string_view hook, const std::function<void()>& work) {
      return call_hook(job, hook, work, describe);
    };
    const Strategy strategy = hooks.is_none() ? Strategy() : strategy_from(hooks, guard);
    ServeOptions start{.http = {.takes_signals = false}};
    start.own_job = {.job = job,
                     .model = model ? std::optional(*model->model) : std::nullopt,
                     .strategy = hooks.is_none() ? nullptr : &strategy,
                     .metrics = custom_metrics_from(metrics, guard),
                     .on_end = [on_end](JobEnding ending) { tell_end(on_end, std::move(ending)); }};
    start.on_listening = [&](http::Server* server) {
      const HeldGil held;
      server_ = server;
      if (server != nullptr) on_listening(server->url());
    };
    const std::vector<std::string> arguments = to_strings(options);
    const Status status = without_gil([&] { return serve_as_the_command(std::move(start), arguments); });
    if (raised_) std::rethrow_exception(std::exchange(raised_, nullptr));
    or_raise(status);
  }

  void signal(int number) {
    if (server_ != nullptr) server_->signal(number);
  }

 private:
  static void tell_end(nb::handle on_end, JobEnding ending) {
    const HeldGil held;
    on_end(ending.status,
           ending.model.ok() ? nb::cast(SharedModel{std::make_shared<const Model>(std::move(*ending.model))})
                             : nb::none(),
           to_json(ending.statistics));
  }

  // `extras` and a trial of the metrics run as the server starts, so their exceptions can go to the caller.
  Status call_hook(const Job& job, std::string_view hook, const std::function<void()>& work,
                   nb::handle describe) {
    const HeldGil held;
    runs_hooks = true;
    try {
      work();
      return {};
    } catch (const nb::python_error& error) {
      if (std::this_thread::get_id() != starter_) return log_failure(job, hook, error, describe);
      raised_ = std::current_exception();
      return invalid(hook, " failed");
    } catch (const std::exception& error) {
      return invalid(hook, " failed: ", error.what());
    } catch (...) {
      park_thread();
    }
  }

  static Error log_failure(const Job& job, std::string_view hook, const nb::python_error& error,
                           nb::handle describe) {
    if (const nb::object frames = error.traceback())
      PyException_SetTraceback(error.value().ptr(), frames.ptr());
    const nb::object told = describe(error.value());
    log_event(
        LogLevel::kError, "hook_raised",
        {{"job", job.name}, {"hook", std::string(hook)}, {"traceback", nb::cast<std::string>(told[1])}});
    return invalid(hook, " raised ", nb::cast<std::string>(told[0]));
  }

  std::thread::id starter_;
  http::Server* server_ = nullptr;
  std::exception_ptr raised_;
};

}  // namespace

void bind_serve(nb::module_& module) {
  module.def("call_or_park", call_or_park);
  nb::class_<Serving>(module, "Serving")
      .def(nb::init<>())
      .def("run", &Serving::run, nb::arg("job"), nb::arg("model").none(), nb::arg("strategy").none(),
           nb::arg("metrics").none(), nb::arg("options"), nb::arg("on_listening"), nb::arg("on_end"),
           nb::arg("describe"))
      .def_static("runs_hooks", [] { return runs_hooks; })
      .def("signal", &Serving::signal);
}

}  // namespace redpoll::python
