#include "device_call.h"

#include <nanobind/stl/string.h>

#include "bindings.h"
#include "device_adapters.h"

namespace redpoll::python {
namespace {

constexpr const char* kSeenByPython = "seen_by_python";

}  // namespace

nb::handle aborted_type() {
  static PyObject* const kType =
      PyErr_NewExceptionWithDoc("redpoll.device.Aborted",
                                "Work was cut short by the abort signal or the conditions. A component "
                                "raises it to give its task back.",
                                nullptr, nullptr);
  return kType;
}

DeviceCall::DeviceCall(nb::handle bridge)
    : bridge_(bridge),
      stop_(nb::cast<SharedSignal>(bridge.attr("stop")).signal),
      has_conditions_(!bridge.attr("conditions").is_none()),
      next_look_(std::chrono::steady_clock::now() + kSignalInterval),
      outer_(std::exchange(innermost(), this)) {}

DeviceCall*& DeviceCall::innermost() {
  thread_local DeviceCall* call = nullptr;
  return call;
}

DeviceCall& DeviceCall::current() {
  RP_CHECK(innermost() != nullptr);
  return *innermost();
}

Error DeviceCall::keep(const nb::python_error& error, std::string_view who, bool is_vital) {
  if (!is_vital && error.matches(aborted_type()))
    return {ErrorKind::kCancelled, "the app gave the task back"};
  const nb::handle raised = error.value();
  if (const nb::object frames = error.traceback()) PyException_SetTraceback(raised.ptr(), frames.ptr());
  if (is_vital || !error.matches(PyExc_Exception)) {
    if (bridge_.attr("interrupt").is_none()) nb::setattr(bridge_, "interrupt", raised);
    stop_->trigger();
    return {ErrorKind::kCancelled, "interrupted"};
  }
  Error fault = invalid("the Python ", who, " raised ", nb::inst_name(raised).c_str());
  nb::setattr(bridge_, "fault", nb::make_tuple(to_str(fault.message), raised));
  return fault;
}

void DeviceCall::look_for_signals() {
  if (std::chrono::steady_clock::now() < next_look_) return;
  (void)ask_host([] {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  });
  next_look_ = std::chrono::steady_clock::now() + kSignalInterval;
}

bool DeviceCall::may_train() {
  look_for_signals();
  if (!has_conditions_ || stop_->triggered()) return true;  // a stopped runner still gives its task back
  bool may = true;
  (void)ask_host([&] { may = nb::cast<bool>(bridge_.attr("may_train")()); });
  return may;
}

void DeviceCall::enter(sdk::Context& context) const {
  if (!context.properties.emplace(kSeenByPython, true).second) return;
  nb::dict fields;
  fields["job_name"] = to_str(context.job_name);
  fields["job_id"] = to_str(context.job_id);
  fields["device_id"] = to_str(context.device);
  fields["task_name"] = to_str(context.task_name);
  fields["task_id"] = to_str(context.task_id);
  fields["model_version"] = context.version;
  fields["seed"] = context.seed;
  fields["memory_ceiling"] = context.memory_ceiling;
  fields["threads"] = context.threads;
  fields["data_settings"] = to_python(context.data_settings);
  nb::dict components;
  for (const auto& [name, component] : context.components) components[to_str(name)] = to_python(component);
  nb::list handlers;
  for (const auto& handler : context.handlers) handlers.append(to_python(handler));
  bridge_.attr("begin_task")(fields, context.model ? nb::cast(SharedModel{context.model}) : nb::none(),
                             context.local ? nb::cast(*context.local, nb::rv_policy::copy) : nb::none(),
                             components, handlers);
}

sdk::Context DeviceCall::context() {
  const auto fields = nb::cast<nb::dict>(bridge_.attr("native_context")());
  sdk::Context context;
  context.job_name = nb::cast<std::string>(fields["job_name"]);
  context.job_id = nb::cast<std::string>(fields["job_id"]);
  context.device = nb::cast<std::string>(fields["device_id"]);
  context.task_name = nb::cast<std::string>(fields["task_name"]);
  context.task_id = nb::cast<std::string>(fields["task_id"]);
  context.version = nb::cast<int64_t>(fields["model_version"]);
  context.seed = nb::cast<uint64_t>(fields["seed"]);
  context.memory_ceiling = nb::cast<int64_t>(fields["memory_ceiling"]);
  context.threads = nb::cast<int>(fields["threads"]);
  context.random = RandomKey(nb::cast<uint64_t>(fields["random_seed"]));
  context.is_training = nb::cast<bool>(fields["is_training"]);
  if (!fields["model"].is_none()) context.model = nb::cast<SharedModel>(fields["model"]).model;
  if (!fields["local"].is_none()) context.local = nb::cast<LocalTraining>(fields["local"]);
  context.data_source = bridged_source();
  context.handlers = components_in<sdk::EventHandler>(fields["event_handlers"]);
  context.may_train = [this] { return may_train(); };
  context.properties.emplace(kSeenByPython, true);
  return context;
}

}  // namespace redpoll::python
