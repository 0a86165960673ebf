#include "host/job/device_classes.h"

#include <algorithm>

#include "host/job/job.h"

namespace redpoll {

Status set_trait(DeviceClass& traits, const std::string& key, const Tree& value) {
  constexpr Interval kPositive{1e-9, 1e12};
  const OptionList keys = {
      {"name", TextField{&traits.name}},
      {"share", NumberField{&traits.share, kPositive}},
      {"gflops", NumberField{&traits.gflops, kPositive}},
      {"download_mbps", NumberField{&traits.download_mbps, kPositive}},
      {"upload_mbps", NumberField{&traits.upload_mbps, kPositive}},
      {"delay", DurationField{.value = &traits.delay, .may_be_zero = true}},
      {"variation", NumberField{&traits.variation, {0, 5}}},
      {"dropout", NumberField{&traits.dropout, {0, 1}}},
      {"hours", NumberField{&traits.hours, {0.01, 24}}},
      {"start", NumberField{&traits.start, {0, 24}}},
  };
  const auto found = std::ranges::find(keys, key, &Option::name);
  if (found != keys.end()) return set_field(found->field, value);
  std::vector<std::string> names(keys.size());
  std::ranges::transform(keys, names.begin(), &Option::name);
  const std::optional<std::string> nearest = nearest_word(key, names);
  return invalid("is unknown; ",
                 nearest ? text("did you mean ", quote(*nearest), "?") : text("there are ", join(names)));
}

Result<std::vector<DeviceClass>> device_classes(const Tree& fleet) {
  if (fleet.as<std::monostate>() != nullptr) return std::vector<DeviceClass>(1, {"default"});
  const auto* list = fleet.as<Tree::List>();
  std::vector<DeviceClass> classes;
  for (const Tree& item : list != nullptr ? std::span(*list) : std::span(&fleet, 1)) {
    if (item.as<Tree::Table>() == nullptr)
      return invalid("must be tables, such as { gflops = 2, dropout = 0.1 }");
    DeviceClass traits{text("class ", classes.size() + 1)};
    for (const auto& [key, value] : *item.as<Tree::Table>()) {
      const Status status = set_trait(traits, key, value);
      if (!status.ok())
        return invalid("has a fault in class ", classes.size() + 1, ": ", quote(key), " ",
                       status.error().message);
    }
    classes.push_back(std::move(traits));
  }
  if (classes.empty()) return invalid("needs at least one class");
  return classes;
}

double available_share(const Job& job) {
  double shares = 0;
  double available = 0;
  for (const DeviceClass& one : std::vector(device_classes(job.simulation.fleet).value())) {
    shares += one.share;
    available += one.share * one.hours / 24;
  }
  return available / shares;
}

}  // namespace redpoll
