// Building a job's components from its config. No object here is for two threads at once.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "device/components/components.h"

namespace redpoll::sdk {

/// One component's `args`. Valid only during the factory's call.
struct Arguments {
  const Tree& tree;              // a table, in which "@name" stands as it was written
  const Components& components;  // has every one that the tree names, at any depth

  /// The component that an "@name" stands for; null for any other value.
  std::shared_ptr<Component> resolve(const Tree& value) const;
};

/// It must not throw, nor give null.
using Factory = std::function<Result<std::shared_ptr<Component>>(const Arguments& arguments)>;

/// The types that a device can build. A copy shares nothing but what the factories hold.
class Registry {
 public:
  /// With the built-in types; docs/device.md lists them.
  Registry();

  /// Replaces a type of the same name.
  void add(std::string type, Factory factory);
  /// An unknown type is an error of kind `kUnsupported`.
  Result<std::shared_ptr<Component>> create(std::string_view type, const Arguments& arguments) const;

 private:
  std::map<std::string, Factory, std::less<>> factories_;
};

/// All that a config asks for.
struct Assembly {
  Components components;
  std::map<std::string, std::shared_ptr<Executor>, std::less<>> executors;  // by task name, or "*"
  std::vector<std::shared_ptr<Filter>> in_filters;
  std::vector<std::shared_ptr<Filter>> out_filters;
  std::vector<std::shared_ptr<EventHandler>> handlers;
  std::map<std::string, std::string> recipes;  // each component's entry in the config, as JSON

  /// The task's own, else that for "*"; null if there is neither.
  std::shared_ptr<Executor> executor_for(std::string_view task_name) const;
};

/// `config` has `components`, `executors`, `in_filters`, `out_filters` and `handlers`, all optional. Without
/// executors, the component `trainer` takes "train" and "evaluate"; without that too, a built-in trainer
/// does. Refuses what `check_components` does, an unknown type, and a component where another role is needed.
/// A component of `earlier` is kept, with its state, if neither its entry nor any that it names has changed.
Result<Assembly> assemble(const Tree& config, const Registry& registry, const Assembly& earlier = {});

/// Says where one of a config's keys was written, for the start of an error.
using LocateKey = std::function<std::string(const char* key)>;

/// Walks a config as `assemble` does, but builds nothing, since an app may add any type or replace one.
/// Refuses a malformed entry, an unknown or repeated name, a cycle, and a graph past the limits.
Status check_components(const Tree& config, const LocateKey& locate);

/// Such as "a filter".
const char* describe(Role role);

/// `written` is how the config names the component, which may be null.
Status check_role(const Component* component, Role role, const Tree& written);

/// The component as a `Wanted`, if it has that role.
template <class Wanted>
Result<std::shared_ptr<Wanted>> in_role(const std::shared_ptr<Component>& component, const Tree& written) {
  RP_TRY(check_role(component.get(), Wanted::kRole, written));
  return std::static_pointer_cast<Wanted>(component);
}

}  // namespace redpoll::sdk
