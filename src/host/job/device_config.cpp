#include "host/job/device_config.h"

#include <algorithm>
#include <map>

#include "device/components/settings.h"
#include "device/data/transforms.h"

namespace redpoll {
namespace {

constexpr const char* kTrainer = "trainer";
constexpr size_t kMaxComponents = 256;

template <class Items>
Items items_of(const Tree& tree) {
  const auto* items = tree.as<Items>();
  return items == nullptr ? Items() : *items;
}

Tree& entry_at(Tree& table, const char* key, Tree absent) {
  auto& entries = std::get<Tree::Table>(table.value);
  const auto found = std::ranges::find(entries, key, &Tree::Table::value_type::first);
  return found != entries.end() ? found->second : entries.emplace_back(key, std::move(absent)).second;
}

// They are components, so that a device which lacks them fails rather than trains on other data. They come
// before any that the trainer has of its own.
void add_transforms(const Tree& transforms, Tree::List& components, size_t trainer) {
  Tree::List references;
  std::vector<TransformEntry> entries = transform_entries(transforms).value();
  for (TransformEntry& entry : entries) {
    const std::string name = text("data.transforms.", references.size() + 1);
    references.emplace_back("@" + name);
    components.emplace_back(
        Tree::Table{{"type", entry.type}, {"name", name}, {"args", std::move(entry.arguments)}});
  }
  if (references.empty()) return;
  Tree& own = entry_at(entry_at(components[trainer], "args", Tree::Table()), "transforms", Tree::List());
  for (Tree& item : own.as<Tree::List>() != nullptr ? items_of<Tree::List>(own) : Tree::List{own})
    references.push_back(std::move(item));
  own = std::move(references);
}

// Without what only the server uses.
Tree::Table data_settings(const Job& job) {
  const Tree keys = tree_of(job);
  auto settings = keys.find("data") != nullptr ? items_of<Tree::Table>(*keys.find("data")) : Tree::Table();
  std::erase_if(settings, [](const auto& entry) {
    return entry.first == "transforms" || entry.first.starts_with("standardize") ||
           entry.first.ends_with("mean") || entry.first.ends_with("deviation");
  });
  return settings;
}

void collect_references(const Tree& tree, std::vector<std::string>& names) {
  if (const auto* words = tree.as<std::string>(); words != nullptr && words->starts_with('@')) {
    names.push_back(words->substr(1));
  } else if (const auto* list = tree.as<Tree::List>()) {
    for (const Tree& item : *list) collect_references(item, names);
  } else if (const auto* table = tree.as<Tree::Table>()) {
    for (const auto& entry : *table) collect_references(entry.second, names);
  }
}

class ComponentGraph {
 public:
  Status add_all(const Tree::List& components) {
    if (components.size() > kMaxComponents)
      return invalid("a job is limited to ", kMaxComponents, " components");
    for (size_t i = 0; i < components.size(); ++i) RP_TRY(add(components[i]).within("component ", i + 1));
    nodes_.try_emplace(kTrainer);
    for (const auto& entry : nodes_) RP_TRY(visit(entry.first));
    return {};
  }

  Status check_reference(const Tree& item) const {
    const auto* words = item.as<std::string>();
    if (words == nullptr || !words->starts_with('@'))
      return invalid(quote(to_json(item)), R"( should name a component, as in "@trainer")");
    return check_known(words->substr(1));
  }

 private:
  struct Node {
    std::vector<std::string> uses;
    bool is_checked = false;
  };

  Status add(const Tree& component) {
    const auto* name = component.find_as<std::string>("name");
    const auto* type = component.find_as<std::string>("type");
    if (name == nullptr || type == nullptr || name->empty() || type->empty())
      return invalid("it needs a name and a type, both strings");
    Node node;
    for (const auto& [key, value] : *component.as<Tree::Table>()) {
      if (key == "name" || key == "type") continue;
      if (key != "args") return invalid("unknown key ", quote(key), "; the keys are name, type and args");
      if (value.as<Tree::Table>() == nullptr) return invalid("args should be a table");
      collect_references(value, node.uses);
    }
    if (!nodes_.emplace(*name, std::move(node)).second)
      return invalid("the name ", quote(*name), " is repeated");
    return {};
  }

  Status check_known(const std::string& name) const {
    if (nodes_.contains(name)) return {};
    std::vector<std::string> names;
    names.reserve(nodes_.size());
    for (const auto& entry : nodes_) names.push_back("@" + entry.first);
    const std::optional<std::string> nearest = nearest_word("@" + name, names);
    return invalid(quote("@" + name), " names no component",
                   nearest ? text("; the nearest is ", quote(*nearest)) : "");
  }

  Status visit(const std::string& name) {
    Node& node = nodes_.at(name);
    if (node.is_checked) return {};
    if (const auto first = std::ranges::find(trail_, quote(name)); first != trail_.end())
      return invalid("components refer to each other in a cycle: ", join({first, trail_.end()}, " -> "),
                     " -> ", *first);
    trail_.push_back(quote(name));
    for (const std::string& used : node.uses) {
      RP_TRY(check_known(used).within("the args of ", quote(name)));
      RP_TRY(visit(used));
    }
    trail_.pop_back();
    node.is_checked = true;
    return {};
  }

  std::map<std::string, Node> nodes_;
  std::vector<std::string> trail_;
};

}  // namespace

Tree device_config(const Job& job, const LocalTraining& local, const DataDescription& data) {
  const ComponentSettings& given = job.components;
  auto components = items_of<Tree::List>(given.components);
  const auto is_trainer = [](const Tree& component) {
    const auto* name = component.find_as<std::string>("name");
    return name != nullptr && *name == kTrainer;
  };
  if (std::ranges::none_of(components, is_trainer)) {
    components.emplace(components.begin(), Tree::Table{{"type", "Trainer.DLTrainer"},
                                                       {"name", kTrainer},
                                                       {"args", sdk::trainer_arguments(local)}});
  }
  const bool inherits = !job.has("data.transforms") && !data.transforms.empty();
  add_transforms(inherits ? parse_json(data.transforms).value() : given.transforms, components,
                 static_cast<size_t>(std::ranges::find_if(components, is_trainer) - components.begin()));
  auto executors = items_of<Tree::Table>(given.executors);
  for (const auto& [task, is_given] : {std::pair{"train", true}, {"evaluate", job.evaluation.devices > 0}}) {
    if (is_given && given.executors.find(task) == nullptr && given.executors.find("*") == nullptr)
      executors.emplace_back(task, text("@", kTrainer));
  }
  Tree::Table config{{"components", std::move(components)},
                     {"executors", std::move(executors)},
                     {"in_filters", items_of<Tree::List>(given.in_filters)},
                     {"out_filters", items_of<Tree::List>(given.out_filters)},
                     {"handlers", items_of<Tree::List>(given.handlers)}};
  if (job.has("evaluation.top_k")) config.emplace_back("top_k", job.evaluation.top_k);
  // FLARE's protocol carries no terms that would say so.
  if (job.privacy.is_on && job.serving.flare) config.emplace_back("limits_participation", true);
  if (!job.private_from.empty()) config.emplace_back("private_from", job.private_from);
  const auto first_data_key = job.origins.lower_bound("data.");
  const bool is_data_given =
      first_data_key != job.origins.end() && first_data_key->first.starts_with("data.");
  if (Tree::Table settings = is_data_given ? data_settings(job) : Tree::Table(); !settings.empty())
    config.emplace_back("data", std::move(settings));
  return config;
}

Status check_device_config(const Job& job) {
  const ComponentSettings& given = job.components;
  ComponentGraph graph;
  RP_TRY(graph.add_all(items_of<Tree::List>(given.components)).within(job.place_of("devices.components")));
  for (const auto& entry : items_of<Tree::Table>(given.executors))
    RP_TRY(graph.check_reference(entry.second).within(job.place_of("devices.executors")));
  for (const auto& [key, list] : {std::pair{"devices.in_filters", &given.in_filters},
                                  {"devices.out_filters", &given.out_filters},
                                  {"devices.handlers", &given.handlers}}) {
    for (const Tree& item : items_of<Tree::List>(*list))
      RP_TRY(graph.check_reference(item).within(job.place_of(key)));
  }
  return {};
}

}  // namespace redpoll
