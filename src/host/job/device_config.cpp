#include "host/job/device_config.h"

#include <algorithm>

#include "device/components/registry.h"
#include "device/components/settings.h"
#include "device/data/transforms.h"

namespace redpoll {
namespace {

constexpr const char* kTrainer = "trainer";
constexpr size_t kMaxOwnComponents =
    256;  // which leaves room in a device's limit for those that are added here

template <class Items>
Items items_of(const Tree& tree) {
  const auto* items = tree.as<Items>();
  return items == nullptr ? Items() : *items;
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
  const Tree* arguments = components[trainer].find_non_null("args");
  // Arguments that are no table are left for `check_device_config` to refuse.
  if (references.empty() || (arguments != nullptr && arguments->as<Tree::Table>() == nullptr)) return;
  Tree& own = components[trainer]["args"]["transforms"];
  if (const auto* list = own.as<Tree::List>()) {
    references.insert(references.end(), list->begin(), list->end());
  } else if (own.as<std::monostate>() == nullptr) {
    references.push_back(own);
  }
  own = std::move(references);
}

// Without what only the server uses.
Tree::Table data_settings(const Job& job) {
  const Tree keys = tree_of(job);
  auto settings = keys.find("data") != nullptr ? items_of<Tree::Table>(*keys.find("data")) : Tree::Table();
  std::erase_if(settings, [](const auto& entry) {
    return entry.first == "transforms" || entry.first == "statistics" || entry.first == "class_weights" ||
           entry.first.starts_with("standardize") || entry.first.ends_with("mean") ||
           entry.first.ends_with("deviation");
  });
  return settings;
}

}  // namespace

Tree device_config(const Job& job, const LocalTraining& local, const DataDescription& data) {
  const ComponentSettings& given = job.components;
  auto components = items_of<Tree::List>(given.components);
  const auto is_trainer = [](const Tree& component) { return component.optional_string("name") == kTrainer; };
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
  if (items_of<Tree::List>(job.components.components).size() > kMaxOwnComponents)
    return invalid(job.location_of("devices.components"), ": a job is limited to ", kMaxOwnComponents,
                   " components");
  return sdk::check_components(device_config(job, {}),
                               [&](const char* key) { return job.location_of(text("devices.", key)); });
}

}  // namespace redpoll
