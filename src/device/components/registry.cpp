// From a config to components. The built-in types are in builtins.cpp.
#include "device/components/registry.h"

#include <array>

namespace redpoll::sdk {
namespace {

constexpr size_t kMaxComponents = 512;
constexpr size_t kMaxChain = 32;  // each link may take 3 kB of a stack that is small on phones
constexpr const char* kTrainer = "trainer";

std::optional<std::string> reference_in(const Tree& value) {
  const auto* string = value.as<std::string>();
  if (string == nullptr || !string->starts_with('@')) return std::nullopt;
  return string->substr(1);
}

// Absent and null stand for an empty one.
template <class Items>
Result<const Items*> items_at(const Tree& config, const char* key) {
  static const Items kNone;
  const Tree* found = config.find_non_null(key);
  if (found == nullptr) return &kNone;
  if (const Items* items = found->as<Items>()) return items;
  return invalid(key, " should be ", std::is_same_v<Items, Tree::List> ? "a list" : "a table");
}

// The end of an error about a name that is no key of the map.
std::string suggest_nearest(std::string_view name, const auto& map) {
  std::vector<std::string> keys;
  keys.reserve(map.size());
  for (const auto& entry : map) keys.push_back(entry.first);
  const std::optional<std::string> nearest = nearest_word(name, keys);
  return nearest ? text("; the nearest is ", quote(*nearest)) : "";
}

// Checks a config's graph of components, depth first, and builds each after those that it names.
class Assembler {
 public:
  /// Without a registry it only checks.
  Assembler(const Tree& config, const Registry* registry, const Assembly& earlier)
      : config_(config), registry_(registry), earlier_(earlier) {}

  Result<Assembly> assemble(const LocateKey& locate) {
    RP_TRY(build_entries().within(locate("components")));
    RP_TRY(fill("in_filters", assembly_.in_filters).within(locate("in_filters")));
    RP_TRY(fill("out_filters", assembly_.out_filters).within(locate("out_filters")));
    RP_TRY(fill("handlers", assembly_.handlers).within(locate("handlers")));
    // FLARE's sample config says so, and to pass over a privacy filter would be the worst answer.
    if (!RP_TRY(items_at<Tree::List>(config_, "filters"))->empty())
      return invalid(locate("filters"), " should be in_filters or out_filters");
    RP_TRY(fill_executors().within(locate("executors")));
    return std::move(assembly_);
  }

 private:
  Status build_entries() {
    const Tree::List& entries = *RP_TRY(items_at<Tree::List>(config_, "components"));
    if (entries.size() > kMaxComponents) return invalid("the limit is ", kMaxComponents, " components");
    for (const Tree& entry : entries) {
      const std::string name(entry.optional_string("name"));
      if (name.empty()) return invalid(quote(to_json(entry)), " has no name");
      if (!entries_.emplace(name, &entry).second) return invalid("two components are named ", quote(name));
    }
    for (const auto& entry : entries_) RP_TRY(named(entry.first));
    return {};
  }

  template <class Wanted>
  Status fill(const char* key, std::vector<std::shared_ptr<Wanted>>& list) {
    for (const Tree& item : *RP_TRY(items_at<Tree::List>(config_, key)))
      list.push_back(std::static_pointer_cast<Wanted>(RP_TRY(component_for(item, Wanted::kRole))));
    return {};
  }

  Status fill_executors() {
    Tree::Table executors = *RP_TRY(items_at<Tree::Table>(config_, "executors"));
    if (executors.empty()) {
      const Tree trainer =
          entries_.contains(kTrainer) ? Tree("@trainer") : Tree::Table{{"type", "Trainer.DLTrainer"}};
      executors = {{"train", trainer}, {"evaluate", trainer}};
    }
    for (const auto& [task, item] : executors)
      assembly_.executors[task] =
          std::static_pointer_cast<Executor>(RP_TRY(component_for(item, Role::kExecutor)));
    return {};
  }

  // `item` is an "@name", or an entry that is written inline. Null when only checking.
  Result<std::shared_ptr<Component>> component_for(const Tree& item, Role role) {
    const std::optional<std::string> name = reference_in(item);
    if (!name && item.as<Tree::Table>() == nullptr) return check_role(nullptr, role, item).error();
    if (!name) RP_TRY(build_references(item));
    std::shared_ptr<Component> component = RP_TRY(name ? named(*name) : create(item));
    if (registry_ != nullptr) RP_TRY(check_role(component.get(), role, item));
    return component;
  }

  Result<std::shared_ptr<Component>> named(const std::string& name) {
    if (const auto built = assembly_.components.find(name); built != assembly_.components.end())
      return built->second;
    const auto entry = entries_.find(name);
    if (entry == entries_.end())
      return invalid(quote("@" + name), " names no component", suggest_nearest(name, entries_));
    const std::string recipe = to_json(*entry->second);
    if (!assembly_.recipes.emplace(name, recipe).second)
      return invalid("components refer to each other in a cycle, back to ", quote(name));
    // Those that have a recipe but are not built yet are the ones that have led here.
    if (assembly_.recipes.size() - assembly_.components.size() > kMaxChain)
      return invalid("the limit is ", kMaxChain, " components in a chain of references");

    const Tree* arguments = entry->second->find("args");
    const bool uses_kept = arguments == nullptr || RP_TRY(build_references(*arguments).within(quote(name)));
    const auto before = earlier_.recipes.find(name);
    const bool is_kept = uses_kept && before != earlier_.recipes.end() && before->second == recipe;
    std::shared_ptr<Component> component =
        is_kept ? earlier_.components.at(name) : RP_TRY(create(*entry->second).within(quote(name)));
    return assembly_.components[name] = std::move(component);
  }

  // Builds every component that the tree names. True if all of them were kept from the earlier assembly.
  Result<bool> build_references(const Tree& tree) {
    if (const std::optional<std::string> name = reference_in(tree)) {
      const auto before = earlier_.components.find(*name);
      const std::shared_ptr<Component> component = RP_TRY(named(*name));
      return before != earlier_.components.end() && before->second == component;
    }
    bool are_kept = true;
    if (const auto* list = tree.as<Tree::List>()) {
      for (const Tree& item : *list) are_kept &= RP_TRY(build_references(item));
    } else if (const auto* table = tree.as<Tree::Table>()) {
      for (const auto& entry : *table) are_kept &= RP_TRY(build_references(entry.second));
    }
    return are_kept;
  }

  Result<std::shared_ptr<Component>> create(const Tree& entry) const {
    const std::string_view type = entry.optional_string("type");
    if (type.empty()) return invalid("it has no type");
    for (const auto& [key, value] : *entry.as<Tree::Table>()) {
      if (key != "name" && key != "type" && key != "args")
        return invalid("unknown key ", quote(key), "; the keys are name, type and args");
    }
    const Tree arguments = *RP_TRY(items_at<Tree::Table>(entry, "args"));
    if (registry_ == nullptr) return std::shared_ptr<Component>();
    return registry_->create(type, {arguments, assembly_.components});
  }

  const Tree& config_;
  const Registry* registry_;
  const Assembly& earlier_;
  std::map<std::string, const Tree*> entries_;
  Assembly assembly_;
};

}  // namespace

const char* describe(Role role) {
  constexpr std::array kNouns{"a transform",
                              "a filter",
                              "an executor",
                              "an event handler",
                              "an optimizer",
                              "a loss",
                              "another kind of component"};
  return kNouns[static_cast<size_t>(role)];
}

Status check_role(const Component* component, Role role, const Tree& written) {
  if (component != nullptr && component->role() == role) return {};
  const auto* string = written.as<std::string>();
  return invalid(quote(string != nullptr ? *string : to_json(written)), " is not ", describe(role),
                 component == nullptr ? R"(; name a component, as in "@name")" : "");
}

std::shared_ptr<Component> Arguments::resolve(const Tree& value) const {
  const std::optional<std::string> name = reference_in(value);
  const auto found = name ? components.find(*name) : components.end();
  return found == components.end() ? nullptr : found->second;
}

void Registry::add(std::string type, Factory factory) { factories_[std::move(type)] = std::move(factory); }

Result<std::shared_ptr<Component>> Registry::create(std::string_view type, const Arguments& arguments) const {
  const auto found = factories_.find(type);
  if (found == factories_.end())
    return unsupported("this device has no component type ", quote(type), suggest_nearest(type, factories_));
  std::shared_ptr<Component> component = RP_TRY(found->second(arguments));
  if (!component) return invalid("the factory of ", quote(type), " gave nothing");
  return component;
}

std::shared_ptr<Executor> Assembly::executor_for(std::string_view task_name) const {
  auto found = executors.find(task_name);
  if (found == executors.end()) found = executors.find("*");
  return found == executors.end() ? nullptr : found->second;
}

Result<Assembly> assemble(const Tree& config, const Registry& registry, const Assembly& earlier) {
  return Assembler(config, &registry, earlier).assemble([](const char* key) {
    return text("the job's ", key);
  });
}

Status check_components(const Tree& config, const LocateKey& locate) {
  RP_TRY(Assembler(config, nullptr, {}).assemble(locate));
  return {};
}

}  // namespace redpoll::sdk
