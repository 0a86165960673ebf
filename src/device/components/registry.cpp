// From a config to components. The built-in types are in builtins.cpp.
#include "device/components/registry.h"

#include <algorithm>
#include <array>

#include "device/components/roles.h"

namespace redpoll::sdk {
namespace {

constexpr size_t kMaxComponents = 512;
constexpr size_t kLongestChain = 32;  // each link may take 3 kB of a stack that is small on phones
constexpr const char* kTrainer = "trainer";

std::optional<std::string> reference_in(const Tree& value) {
  const auto* words = value.as<std::string>();
  if (words == nullptr || !words->starts_with('@')) return std::nullopt;
  return words->substr(1);
}

// Absent and null stand for an empty one.
template <class Items>
Result<const Items*> items_at(const Tree& config, const char* key) {
  static const Items kNone;
  const Tree* found = config.find(key);
  if (found == nullptr || found->as<std::monostate>() != nullptr) return &kNone;
  if (const Items* items = found->as<Items>()) return items;
  return invalid(key, " should be ", std::is_same_v<Items, Tree::List> ? "a list" : "a table");
}

class Assembler {
 public:
  Assembler(const Tree& config, const Registry& registry, const Assembly& earlier)
      : config_(config), registry_(registry), earlier_(earlier) {}

  Result<Assembly> assemble() {
    RP_TRY(list_entries());
    for (const auto& entry : entries_) RP_TRY(named(entry.first));
    RP_TRY(fill("in_filters", assembly_.in_filters));
    RP_TRY(fill("out_filters", assembly_.out_filters));
    RP_TRY(fill("handlers", assembly_.handlers));
    // FLARE's sample config says so, and to pass over a privacy filter would be the worst answer.
    if (!RP_TRY(items_at<Tree::List>(config_, "filters"))->empty())
      return invalid("filters should be in_filters or out_filters");

    Tree::Table executors = *RP_TRY(items_at<Tree::Table>(config_, "executors"));
    if (executors.empty()) {
      const Tree trainer =
          entries_.contains(kTrainer) ? Tree("@trainer") : Tree::Table{{"type", "Trainer.DLTrainer"}};
      executors = {{"train", trainer}, {"evaluate", trainer}};
    }
    for (const auto& [task, item] : executors) {
      const std::shared_ptr<Component> component = RP_TRY(component_of(item).within("executors"));
      assembly_.executors[task] = RP_TRY(in_role<Executor>(component, item).within("executors"));
    }
    return std::move(assembly_);
  }

 private:
  Status list_entries() {
    const Tree::List& entries = *RP_TRY(items_at<Tree::List>(config_, "components"));
    if (entries.size() > kMaxComponents) return invalid("the limit is ", kMaxComponents, " components");
    for (const Tree& entry : entries) {
      const auto* name = entry.find_as<std::string>("name");
      if (name == nullptr) return invalid("component ", entries_.size() + 1, " has no name");
      if (!entries_.emplace(*name, &entry).second) return invalid("two components are named ", quote(*name));
    }
    return {};
  }

  template <class Wanted>
  Status fill(const char* key, std::vector<std::shared_ptr<Wanted>>& list) {
    for (const Tree& item : *RP_TRY(items_at<Tree::List>(config_, key))) {
      const std::shared_ptr<Component> component = RP_TRY(component_of(item).within(key));
      list.push_back(RP_TRY(in_role<Wanted>(component, item).within(key)));
    }
    return {};
  }

  // An "@name", or an entry that is written out in its place.
  Result<std::shared_ptr<Component>> component_of(const Tree& item) {
    if (const std::optional<std::string> name = reference_in(item)) return named(*name);
    if (item.as<Tree::Table>() == nullptr) return std::shared_ptr<Component>();
    RP_TRY(build_references(item));
    return create(item);
  }

  Result<std::shared_ptr<Component>> named(const std::string& name) {
    if (const auto built = assembly_.components.find(name); built != assembly_.components.end())
      return built->second;
    const auto entry = entries_.find(name);
    if (entry == entries_.end()) return invalid(quote("@" + name), " names no component");
    const std::string recipe = to_json(*entry->second);
    if (!assembly_.recipes.emplace(name, recipe).second)
      return invalid("components refer to each other in a cycle, back to ", quote(name));
    // Those that have a recipe but are not built yet are the ones that have led here.
    if (assembly_.recipes.size() - assembly_.components.size() > kLongestChain)
      return invalid("the limit is ", kLongestChain, " components in a chain of references");

    const Tree* arguments = entry->second->find("args");
    const bool uses_kept = arguments == nullptr || RP_TRY(build_references(*arguments).within(quote(name)));
    const auto before = earlier_.recipes.find(name);
    const bool is_kept = uses_kept && before != earlier_.recipes.end() && before->second == recipe;
    std::shared_ptr<Component> component =
        is_kept ? earlier_.components.at(name) : RP_TRY(create(*entry->second).within(quote(name)));
    return assembly_.components[name] = std::move(component);
  }

  // Whether all of them were kept from before.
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
    const auto* type = entry.find_as<std::string>("type");
    if (type == nullptr) return invalid("it has no type");
    const Tree arguments = *RP_TRY(items_at<Tree::Table>(entry, "args"));
    return registry_.create(*type, {arguments, assembly_.components});
  }

  const Tree& config_;
  const Registry& registry_;
  const Assembly& earlier_;
  std::map<std::string, const Tree*> entries_;
  Assembly assembly_;
};

}  // namespace

Status check_role(const Component* component, Role role, const Tree& written) {
  constexpr std::array kNouns{"a transform",      "a filter",     "an executor",
                              "an event handler", "an optimizer", "a loss"};
  if (component != nullptr && component->role() == role) return {};
  const auto* words = written.as<std::string>();
  return invalid(quote(words != nullptr ? *words : to_json(written)), " is not ",
                 kNouns[static_cast<size_t>(role)],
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
  if (found == factories_.end()) {
    std::vector<std::string> types;
    for (const auto& entry : factories_) types.push_back(entry.first);
    const std::optional<std::string> nearest = nearest_word(type, types);
    return unsupported("this device has no component type ", quote(type),
                       nearest ? text("; the nearest is ", quote(*nearest)) : "");
  }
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
  return Assembler(config, registry, earlier).assemble().within("the job's components");
}

}  // namespace redpoll::sdk
