#include "host/simulator/output/details.h"

#include <algorithm>

namespace redpoll {
namespace {

constexpr int64_t kMostDevicesShown = 60;
constexpr size_t kMostClassesShown = 1000;
constexpr int64_t kMostDevicesCounted = 10'000;

// Empty unless each example has one class.
std::map<int64_t, int64_t> count_labels(const Dataset& dataset) {
  const DataLayout& layout = dataset.layout();
  if (dataset.size() == 0 || layout.target_count() == 0) return {};
  const ColumnSpec& column = layout.columns[layout.data_count];
  if (is_floating(column.dtype) || element_count(column.shape) != 1) return {};
  const Result<Tensor> labels = read_column(dataset, layout.data_count, DType::kInt64);
  std::map<int64_t, int64_t> counts;
  for (const int64_t label : labels.ok() ? labels->as<int64_t>() : std::span<const int64_t>())
    ++counts[label];
  return counts.size() <= kMostClassesShown ? counts : std::map<int64_t, int64_t>();
}

Tree split_of(const Setup& setup) {
  if (setup.job.privacy.is_on) return Tree::List();
  const int64_t shown = std::min(setup.fleet.size, kMostDevicesShown);
  const std::vector<std::string>& names = setup.model->data.classes;
  Tree::List devices;
  for (int64_t i = 0; i < shown; ++i) {
    const int64_t index = i * setup.fleet.size / shown;
    const std::shared_ptr<const Dataset> examples = setup.fleet.data_of(index);
    Tree::List labels;
    for (const auto& [label, count] : count_labels(*examples)) {
      const bool has_name = label >= 0 && label < std::ssize(names);
      labels.emplace_back(Tree::List{has_name ? names[static_cast<size_t>(label)] : text(label), count});
    }
    devices.emplace_back(Tree::Table{
        {"id", setup.fleet.id_of(index)}, {"examples", examples->size()}, {"labels", std::move(labels)}});
  }
  return devices;
}

Tree classes_of(const Setup& setup, const History& history) {
  const int64_t counted = std::min(setup.fleet.size, kMostDevicesCounted);
  std::map<std::string, double> shares;
  for (int64_t index = 0; index < counted; ++index)
    shares[setup.profiles.traits_of(index, setup.fleet.id_of(index)).name] +=
        1 / static_cast<double>(counted);
  Tree::List classes;
  for (const auto& [name, share] : shares) {
    const auto found = history.updates_by_class.find(name);
    classes.emplace_back(
        Tree::Table{{"name", name},
                    {"share", share},
                    {"updates", found != history.updates_by_class.end() ? found->second : 0}});
  }
  return classes;
}

}  // namespace

Tree details_of(const Setup& setup, const History& history) {
  Tree::List staleness;
  for (const auto& [rounds, updates] : history.updates_by_staleness)
    staleness.emplace_back(Tree::List{rounds, updates});
  // A simulation does not use [devices], which may nest too deeply to be read back from here.
  Tree job = tree_of(setup.job);
  std::erase_if(std::get<Tree::Table>(job.value), [](const auto& entry) { return entry.first == "devices"; });
  return Tree::Table{{"job", std::move(job)},
                     {"top_k", setup.job.evaluation.top_k},
                     {"split", split_of(setup)},
                     {"staleness", std::move(staleness)},
                     {"device_classes", classes_of(setup, history)}};
}

}  // namespace redpoll
