// The device's built-in components, its registry and its abort signal.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <atomic>

#include "bindings.h"
#include "device/components/trainer.h"
#include "device_adapters.h"
#include "device_call.h"

namespace redpoll::python {
namespace {

using namespace nb::literals;
using sdk::AbortSignal;
using sdk::Context;
using sdk::Dxo;
using sdk::Role;

/// Python can reach a trainer from its own callbacks, and from other threads.
class ExclusiveExecutor final : public sdk::Executor {
 public:
  explicit ExclusiveExecutor(std::shared_ptr<sdk::Executor> inner) : inner_(std::move(inner)) {}

  Result<Dxo> execute(const Dxo& task, Context& context, const AbortSignal& abort) override {
    if (is_busy_.exchange(true)) return invalid("this trainer is already running a task");
    const std::unique_ptr<std::atomic<bool>, void (*)(std::atomic<bool>*)> release(
        &is_busy_, [](std::atomic<bool>* is_busy) { *is_busy = false; });
    return inner_->execute(task, context, abort);
  }

 private:
  std::shared_ptr<sdk::Executor> inner_;
  std::atomic<bool> is_busy_ = false;
};

Result<std::shared_ptr<sdk::Component>> make_exclusive_trainer(const sdk::Arguments& arguments) {
  auto trainer = RP_TRY(sdk::make_trainer(arguments));
  return std::make_shared<ExclusiveExecutor>(std::static_pointer_cast<sdk::Executor>(trainer));
}

sdk::Registry make_registry(const nb::dict& factories) {
  sdk::Registry registry;
  for (const char* type : {"Trainer.DLTrainer", "Executor.ETTrainerExecutor", "ETTrainer"})
    registry.add(type, make_exclusive_trainer);
  for (const auto& [type, factory] : factories)
    registry.add(nb::cast<std::string>(type), adapt_factory(factory));
  return registry;
}

/// False if the bridge holds the cause, which the package then raises.
template <class Outcome>
bool succeeded(const Outcome& outcome, nb::handle bridge) {
  if (outcome.ok()) return true;
  if (!bridge.attr("interrupt").is_none() || !bridge.attr("fault").is_none()) return false;
  if (outcome.error().kind != ErrorKind::kCancelled) raise_error(outcome.error());
  PyErr_SetObject(aborted_type().ptr(), to_str(outcome.error().message).ptr());
  throw nb::python_error();
}

std::optional<SharedComponent> create(const sdk::Registry& registry, nb::handle bridge,
                                      const std::string& type, nb::handle arguments, const nb::dict& named) {
  const DeviceCall call(bridge);
  sdk::Components components;
  for (const auto& [name, component] : named)
    components.emplace(nb::cast<std::string>(name), nb::cast<SharedComponent>(component).component);
  const auto made = registry.create(type, {tree_from(arguments), components});
  return succeeded(made, bridge) ? std::optional(SharedComponent{*made}) : std::nullopt;
}

/// Calls `work(component, context, abort)` without the GIL.
template <class Played, class Work>
bool play(const SharedComponent& shared, nb::handle bridge, Work work) {
  RP_CHECK(shared.component->role() == Played::kRole);
  DeviceCall call(bridge);
  Context context = call.context();
  const Status done =
      without_gil([&] { return work(static_cast<Played&>(*shared.component), context, call.abort()); });
  if (!done.ok()) bridge.attr("context")["decline_reason"] = to_str(context.decline_reason);
  return succeeded(done, bridge);
}

nb::object execute(const SharedComponent& shared, nb::handle bridge, nb::handle task) {
  Dxo dxo = dxo_from(task);
  const auto work = [&](sdk::Executor& executor, Context& context, const AbortSignal& abort) -> Status {
    // A Python context has no private layers and no `top_k`, so they pass around it.
    Context* whole = DeviceCall::current().delegating_task();
    const bool is_delegated = whole != nullptr && whole->model == context.model;
    if (is_delegated) {
      context.private_tensors = whole->private_tensors;
      context.top_k = whole->top_k;
    }
    dxo = RP_TRY(executor.execute(dxo, context, abort));
    if (is_delegated) whole->private_tensors = std::move(context.private_tensors);
    return {};
  };
  if (!play<sdk::Executor>(shared, bridge, work)) return nb::none();
  return to_python(std::move(dxo));
}

nb::object filter(const SharedComponent& shared, nb::handle bridge, nb::handle given) {
  Dxo dxo = dxo_from(given);
  const auto work = [&](sdk::Filter& played, Context& context, const AbortSignal& abort) {
    return played.filter(dxo, context, abort);
  };
  if (!play<sdk::Filter>(shared, bridge, work)) return nb::none();
  return to_python(std::move(dxo));
}

nb::object transform(const SharedComponent& shared, nb::handle bridge, nb::handle given) {
  Batch batch = batch_from(given);
  const auto work = [&](sdk::Transform& played, Context& context, const AbortSignal& abort) {
    return played.transform(batch, context, abort);
  };
  if (!play<sdk::Transform>(shared, bridge, work)) return nb::none();
  return to_python(std::move(batch));
}

nb::object handle_event(const SharedComponent& shared, nb::handle bridge, const std::string& type,
                        nb::handle data, nb::handle given) {
  const Dxo result = given.is_none() ? Dxo() : dxo_from(given);
  const sdk::Event event{type, tree_from(data), given.is_none() ? nullptr : &result};
  const auto work = [&](sdk::EventHandler& played, Context& context, const AbortSignal& abort) {
    return played.handle_event(event, context, abort);
  };
  if (!play<sdk::EventHandler>(shared, bridge, work)) return nb::none();
  return nb::bool_(true);
}

SharedComponent choice_of(const Optimizer& optimizer) {
  const auto choice = std::make_shared<sdk::OptimizerChoice>();
  choice->optimizer = optimizer;
  return {choice};
}

SharedSignal make_signal(const std::optional<SharedSignal>& given) {
  return {sdk::make_child_signal(given ? given->signal : nullptr)};
}

}  // namespace

void bind_components(nb::module_& module) {
  module.attr("Aborted") = aborted_type();

  nb::class_<SharedSignal>(module, "AbortSignal")
      .def_static("create", make_signal, "parent"_a.none())
      .def("trigger", [](const SharedSignal& shared) { shared.signal->trigger(); })
      .def("triggered", [](const SharedSignal& shared) { return shared.signal->triggered(); });

  nb::enum_<Role>(module, "Role")
      .value("TRANSFORM", Role::kTransform)
      .value("FILTER", Role::kFilter)
      .value("EXECUTOR", Role::kExecutor)
      .value("EVENT_HANDLER", Role::kEventHandler)
      .value("OPTIMIZER", Role::kOptimizer)
      .value("LOSS", Role::kLoss)
      .value("OTHER", Role::kOther);

  nb::class_<SharedComponent>(module, "Component")
      .def_static("adapt", [](nb::handle object, Role role) { return SharedComponent{adapt(object, role)}; })
      .def_static("of_optimizer", choice_of)
      .def("role", [](const SharedComponent& shared) { return shared.component->role(); })
      .def("unwrapped", [](const SharedComponent& shared) { return to_python(shared.component); })
      .def("execute", execute)
      .def("filter", filter)
      .def("handle_event", handle_event, "bridge"_a, "type"_a, "data"_a.none(), "result"_a.none())
      .def("transform", transform);

  nb::class_<SharedDataset>(module, "Dataset")
      .def_static("of_arrays", dataset_of_arrays)
      .def_static("of_rows", dataset_of_rows)
      .def_static("of_stream", dataset_of_stream);

  nb::class_<sdk::Registry>(module, "Registry").def_static("with_types", make_registry).def("create", create);
  const nb::class_<LocalTraining> opaque(module, "LocalTraining");
}

}  // namespace redpoll::python
