#include "device_adapters.h"

#include <nanobind/stl/string.h>

#include "borrowed_array.h"
#include "device_call.h"
#include "numpy_arrays.h"

namespace redpoll::python {
namespace {

using sdk::AbortSignal;
using sdk::Context;
using sdk::Dxo;

struct AppObject {
  explicit AppObject(nb::handle given) : object(nb::borrow(given)) {}

  nb::object object;
};

/// Calls `work` with the bridge, once that has the task's context.
template <class Work>
Status in_task(std::string_view who, Context& context, Work work) {
  DeviceCall& call = DeviceCall::current();
  return call.ask_app(who, [&] {
    call.enter(context);
    work(call.bridge());
  });
}

struct AppValue final : sdk::Component, AppObject {
  using AppObject::AppObject;
};

struct AppTransform final : sdk::Transform, AppObject {
  using AppObject::AppObject;

  Status transform(Batch& batch, Context& context, const AbortSignal& /*abort*/) override {
    return in_task("transform", context, [&](nb::handle bridge) {
      const nb::tuple given = to_python(std::exchange(batch, {}));
      batch = batch_from(bridge.attr("transform")(object, given, context.random.at(0), context.is_training));
    });
  }
};

struct AppFilter final : sdk::Filter, AppObject {
  using AppObject::AppObject;

  Status filter(Dxo& dxo, Context& context, const AbortSignal& /*abort*/) override {
    return in_task("filter", context, [&](nb::handle bridge) {
      dxo = dxo_from(bridge.attr("filter")(object, to_python(std::exchange(dxo, {}))));
    });
  }
};

struct AppExecutor final : sdk::Executor, AppObject {
  using AppObject::AppObject;

  Result<Dxo> execute(const Dxo& task, Context& context, const AbortSignal& /*abort*/) override {
    Dxo result;
    DeviceCall::current().set_executed_task(&context);
    const Status executed = in_task("executor", context, [&](nb::handle bridge) {
      result = dxo_from(bridge.attr("execute")(object, to_python(task)));
    });
    DeviceCall::current().set_executed_task(nullptr);
    if (executed.ok()) return result;
    (void)in_task("executor", context, [&](nb::handle bridge) {
      context.decline_reason = nb::cast<std::string>(bridge.attr("decline_reason")());
    });
    return executed.error();
  }
};

struct AppHandler final : sdk::EventHandler, AppObject {
  using AppObject::AppObject;

  Status handle_event(const sdk::Event& event, Context& context, const AbortSignal& /*abort*/) override {
    return in_task("event handler", context, [&](nb::handle bridge) {
      const nb::object result = event.result == nullptr ? nb::none() : nb::object(to_python(*event.result));
      bridge.attr("handle_event")(object, to_str(event.type), to_python(event.data), result);
    });
  }
};

struct BridgedSource final : sdk::DataSource {
  Result<std::shared_ptr<sdk::Dataset>> get_dataset(std::string_view type, Context& context) override {
    std::shared_ptr<sdk::Dataset> dataset;
    RP_TRY(in_task("data source", context, [&](nb::handle bridge) {
      const nb::object given = bridge.attr("get_dataset")(to_str(type));
      if (!given.is_none()) dataset = nb::cast<SharedDataset>(given).dataset;
    }));
    return dataset;
  }
};

std::vector<Tensor> tensors_from(nb::handle arrays) {
  std::vector<Tensor> tensors;
  for (const nb::handle array : arrays) {
    BorrowedArray borrowed;
    if (!borrowed.borrow(array)) raise_error(invalid("a batch holds an array that cannot be read"));
    tensors.emplace_back(borrowed.view());
  }
  return tensors;
}

}  // namespace

std::shared_ptr<sdk::Component> adapt(nb::handle object, sdk::Role role) {
  switch (role) {
    case sdk::Role::kTransform: return share_with_gil<AppTransform>(object);
    case sdk::Role::kFilter: return share_with_gil<AppFilter>(object);
    case sdk::Role::kExecutor: return share_with_gil<AppExecutor>(object);
    case sdk::Role::kEventHandler: return share_with_gil<AppHandler>(object);
    default: return share_with_gil<AppValue>(object);
  }
}

nb::object to_python(const std::shared_ptr<sdk::Component>& component) {
  if (const auto* own = dynamic_cast<const AppObject*>(component.get())) return own->object;
  return nb::cast(SharedComponent{component});
}

sdk::Factory adapt_factory(nb::handle factory) {
  return [kept = share_with_gil<AppObject>(factory)](
             const sdk::Arguments& arguments) -> Result<std::shared_ptr<sdk::Component>> {
    DeviceCall& call = DeviceCall::current();
    std::shared_ptr<sdk::Component> made;
    RP_TRY(call.ask_app("factory", [&] {
      const nb::object given =
          call.bridge().attr("create")(kept->object, to_python(arguments.tree, &arguments));
      made = nb::cast<SharedComponent>(given).component;
    }));
    return made;
  };
}

std::shared_ptr<sdk::DataSource> bridged_source() { return std::make_shared<BridgedSource>(); }

nb::object to_python(const Tree& tree, const sdk::Arguments* arguments) {
  if (const auto* flag = tree.as<bool>()) return nb::bool_(*flag);
  if (const auto* integer = tree.as<int64_t>()) return nb::int_(*integer);
  if (const auto* number = tree.as<double>()) return nb::float_(*number);
  if (const auto* string = tree.as<std::string>()) {
    const auto component = arguments == nullptr ? nullptr : arguments->resolve(tree);
    return component ? to_python(component) : nb::object(to_str(*string));
  }
  if (const auto* items = tree.as<Tree::List>()) {
    nb::list list;
    for (const Tree& item : *items) list.append(to_python(item, arguments));
    return list;
  }
  if (const auto* entries = tree.as<Tree::Table>()) {
    nb::dict table;
    for (const auto& [key, value] : *entries) table[to_str(key)] = to_python(value, arguments);
    return table;
  }
  return nb::none();
}

Tree tree_from(nb::handle value) {
  if (value.is_none()) return {};
  if (nb::isinstance<nb::bool_>(value)) return nb::cast<bool>(value);
  if (nb::isinstance<nb::int_>(value)) return nb::cast<int64_t>(value);
  if (nb::isinstance<nb::float_>(value)) return nb::cast<double>(value);
  if (nb::isinstance<nb::str>(value)) return nb::cast<std::string>(value);
  if (nb::isinstance<nb::bytes>(value))
    return to_string(nb::cast<nb::bytes>(value));  // a path need not be text
  if (nb::isinstance<nb::dict>(value)) {
    Tree::Table entries;
    for (const auto& [key, item] : nb::cast<nb::dict>(value))
      entries.emplace_back(std::get<std::string>(tree_from(key).value), tree_from(item));
    return entries;
  }
  Tree::List items;
  for (const nb::handle item : value) items.push_back(tree_from(item));
  return items;
}

nb::tuple to_python(Dxo dxo) {
  return nb::make_tuple(to_str(dxo.kind), to_numpy(std::move(dxo.weights)), to_numpy(std::move(dxo.buffers)),
                        to_python(dxo.data), to_python(dxo.meta));
}

Dxo dxo_from(nb::handle parts) {
  return {.kind = nb::cast<std::string>(parts[0]),
          .weights = to_tensors(nb::cast<nb::dict>(parts[1])),
          .buffers = to_tensors(nb::cast<nb::dict>(parts[2])),
          .data = tree_from(parts[3]),
          .meta = tree_from(parts[4])};
}

nb::tuple to_python(Batch batch) {
  return nb::make_tuple(to_numpy(std::move(batch.inputs)), to_numpy(std::move(batch.labels)));
}

Batch batch_from(nb::handle parts) {
  return {.inputs = tensors_from(parts[0]), .labels = tensors_from(parts[1])};
}

}  // namespace redpoll::python
