// redpoll/components.h: the app's components, and the registry.
#include <map>
#include <mutex>

#include "device/capi/handles.h"

using namespace redpoll;
using namespace redpoll::capi;

namespace {

// Which components are the app's, and with what pointer. A device's build has no RTTI to tell.
struct Directory {
  std::mutex lock;
  std::map<const sdk::Component*, void*> users;
};

// Never destroyed, since an app may free its handles as it exits.
Directory& directory() {
  static auto* const kDirectory = new Directory;
  return *kDirectory;
}

template <class Kind>
class AppComponent : public Kind {
 public:
  explicit AppComponent(const redpoll_callbacks& given) : callbacks(given), user(given.user) {
    const std::lock_guard held(directory().lock);
    directory().users[this] = given.user;
  }

  ~AppComponent() override {
    const std::lock_guard held(directory().lock);
    directory().users.erase(this);
  }

  redpoll_callbacks callbacks;
  User user;
};

struct AppTransform final : AppComponent<sdk::Transform> {
  using AppComponent::AppComponent;

  Status transform(Batch& batch, sdk::Context& context, const sdk::AbortSignal& abort) override {
    redpoll_context lent(context, abort);
    return call_back("transform", [&] { return callbacks.transform(user.get(), outer(&batch), &lent); });
  }
};

struct AppFilter final : AppComponent<sdk::Filter> {
  using AppComponent::AppComponent;

  Status filter(sdk::Dxo& dxo, sdk::Context& context, const sdk::AbortSignal& abort) override {
    redpoll_context lent(context, abort);
    return call_back("filter", [&] { return callbacks.filter(user.get(), outer(&dxo), &lent); });
  }
};

struct AppExecutor final : AppComponent<sdk::Executor> {
  using AppComponent::AppComponent;

  Result<sdk::Dxo> execute(const sdk::Dxo& task, sdk::Context& context,
                           const sdk::AbortSignal& abort) override {
    redpoll_context lent(context, abort);
    sdk::Dxo result;
    RP_TRY(call_back("executor",
                     [&] { return callbacks.execute(user.get(), outer(&task), &lent, outer(&result)); }));
    return result;
  }
};

struct AppHandler final : AppComponent<sdk::EventHandler> {
  using AppComponent::AppComponent;

  Status handle_event(const sdk::Event& event, sdk::Context& context,
                      const sdk::AbortSignal& abort) override {
    redpoll_context lent(context, abort);
    const std::string type(event.type);
    const redpoll_event told{type.c_str(), outer(&event.data), outer(event.result)};
    return call_back("event handler", [&] { return callbacks.handle_event(user.get(), &told, &lent); });
  }
};

template <class Kind>
Status create(const redpoll_callbacks& callbacks, redpoll_component** out) {
  const auto component = std::make_shared<Kind>(callbacks);
  *out = new redpoll_component{component};
  component->user.adopt(callbacks.release);
  return {};
}

sdk::Factory factory_of(decltype(redpoll_factory::create) callback, const std::shared_ptr<User>& user) {
  return [callback, user](const sdk::Arguments& arguments) -> Result<std::shared_ptr<sdk::Component>> {
    redpoll_component* made = nullptr;
    RP_TRY(call_back("factory", [&] { return callback(user->get(), outer(&arguments), &made); }));
    if (made == nullptr) return invalid("factory callback: it gave no component");
    return std::unique_ptr<redpoll_component>(made)->component;
  };
}

}  // namespace

redpoll_status redpoll_component_create(const redpoll_callbacks* callbacks, redpoll_component** out) {
  if (out != nullptr) *out = nullptr;
  return guard(RP_NEEDS(callbacks, out), [&]() -> Status {
    const redpoll_callbacks given = RP_TRY(read_sized(callbacks, "callbacks"));
    if (!!given.transform + !!given.filter + !!given.execute + !!given.handle_event > 1) {
      return invalid("a component may have only one of transform, filter, execute and handle_event");
    }
    if (given.transform) return create<AppTransform>(given, out);
    if (given.filter) return create<AppFilter>(given, out);
    if (given.execute) return create<AppExecutor>(given, out);
    if (given.handle_event) return create<AppHandler>(given, out);
    return create<AppComponent<sdk::Component>>(given, out);
  });
}

redpoll_status redpoll_component_share(redpoll_component* component, redpoll_component** out) {
  return make(RP_NEEDS(component, out), out, [&]() -> Result<redpoll_component> { return *component; });
}

void redpoll_component_free(redpoll_component* component) { delete component; }

void* redpoll_component_user(const redpoll_component* component) {
  void* user = nullptr;
  guard(RP_NEEDS(component), [&] {
    const std::lock_guard held(directory().lock);
    const auto found = directory().users.find(component->component.get());
    if (found != directory().users.end()) user = found->second;
  });
  return user;
}

redpoll_status redpoll_component_transform(redpoll_component* component, redpoll_batch* batch,
                                           redpoll_context* context) {
  return guard(RP_NEEDS(component, batch, context), [&]() -> Status {
    const auto transform = RP_TRY(component_as<sdk::Transform>(component));
    return transform->transform(*inner(batch), context->context, context->abort);
  });
}

redpoll_status redpoll_component_filter(redpoll_component* component, redpoll_dxo* dxo,
                                        redpoll_context* context) {
  return guard(RP_NEEDS(component, dxo, context), [&]() -> Status {
    const auto filter = RP_TRY(component_as<sdk::Filter>(component));
    return filter->filter(*inner(dxo), context->context, context->abort);
  });
}

redpoll_status redpoll_component_execute(redpoll_component* component, const redpoll_dxo* task,
                                         redpoll_context* context, redpoll_dxo* result) {
  return guard(RP_NEEDS(component, task, context, result), [&]() -> Status {
    const auto executor = RP_TRY(component_as<sdk::Executor>(component));
    *inner(result) = RP_TRY(executor->execute(*inner(task), context->context, context->abort));
    return {};
  });
}

const redpoll_value* redpoll_arguments_table(const redpoll_arguments* arguments) {
  return arguments ? outer(&inner(arguments)->tree) : nullptr;
}

redpoll_status redpoll_arguments_resolve(const redpoll_arguments* arguments, const redpoll_value* value,
                                         redpoll_component** out) {
  return make(RP_NEEDS(arguments, value, out), out, [&]() -> Result<redpoll_component> {
    if (auto found = inner(arguments)->resolve(*inner(value))) return redpoll_component{std::move(found)};
    return Error{ErrorKind::kNotFound, text(quote(to_json(*inner(value))), " names no component")};
  });
}

redpoll_status redpoll_registry_create(redpoll_registry** out) {
  return make(RP_NEEDS(out), out, []() -> Result<sdk::Registry> { return sdk::Registry(); });
}

void redpoll_registry_free(redpoll_registry* registry) { delete inner(registry); }

redpoll_status redpoll_registry_add(redpoll_registry* registry, const char* type,
                                    const redpoll_factory* factory) {
  return guard(RP_NEEDS(registry, type, factory), [&]() -> Status {
    const redpoll_factory given = RP_TRY(read_sized(factory, "factory"));
    if (given.create == nullptr) return invalid("factory.create is null");
    const auto user = std::make_shared<User>(given.user);
    inner(registry)->add(type, factory_of(given.create, user));
    user->adopt(given.release);
    return {};
  });
}

redpoll_status redpoll_registry_build(const redpoll_registry* registry, const char* type, const char* json,
                                      redpoll_component** out) {
  return make(RP_NEEDS(registry, type, out), out, [&]() -> Result<redpoll_component> {
    const Tree table = RP_TRY(parse_json(json ? json : "{}"));
    if (table.as<Tree::Table>() == nullptr) return invalid("a component's arguments must be a JSON object");
    return redpoll_component{RP_TRY(inner(registry)->create(type, {table, {}}))};
  });
}
