#include "simulator/fleet.h"

#include <algorithm>
#include <unordered_set>

#include "datasets/split.h"

namespace redpoll {

Result<Fleet> split_fleet(const Job& job, std::shared_ptr<const Dataset> dataset) {
  const SimulationSettings& simulation = job.simulation;
  SplitOptions options{.devices = simulation.devices, .examples_per_device = simulation.examples_per_device};
  if (simulation.split == "dirichlet") options.alpha = simulation.alpha;
  const RandomKey key = RandomKey(static_cast<uint64_t>(job.seed)).with("split");
  Split split = RP_TRY(split_dataset(*dataset, options, key).within(job.place_of("simulation")));
  return Fleet{simulation.devices, [](int64_t index) { return text("device-", index); },
               [whole = std::move(dataset), split = std::move(split)](int64_t index) {
                 return subset(whole, split(index));
               },
               simulation.examples_per_device.has_value()};
}

std::vector<int64_t> device_sizes(const Fleet& fleet) {
  std::vector<int64_t> sizes(static_cast<size_t>(fleet.uniform ? 1 : fleet.size));
  for (size_t i = 0; i < sizes.size(); ++i) sizes[i] = fleet.data_of(static_cast<int64_t>(i))->size();
  std::ranges::sort(sizes);
  return sizes;
}

Result<Fleet> listed_fleet(std::vector<DeviceData> devices) {
  const auto shared = std::make_shared<const std::vector<DeviceData>>(std::move(devices));
  std::unordered_set<std::string_view> ids;
  for (const DeviceData& device : *shared) {
    if (!ids.insert(device.id).second) return invalid("two devices have the id ", quote(device.id));
  }
  return Fleet{std::ssize(*shared),
               [shared](int64_t index) { return (*shared)[static_cast<size_t>(index)].id; },
               [shared](int64_t index) { return (*shared)[static_cast<size_t>(index)].dataset; }};
}

}  // namespace redpoll
