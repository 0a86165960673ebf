#include "simulator/fleet.h"

#include <algorithm>
#include <charconv>
#include <unordered_set>

#include "datasets/split.h"

namespace redpoll {

void fit_fleet_to_data(Job& job, int64_t examples) {
  constexpr int64_t kLeastDefaultShare = 10;  // examples on a device
  if (job.has("simulation.devices") || job.simulation.examples_per_device) return;
  int64_t devices = std::max<int64_t>(1, examples / kLeastDefaultShare);
  if (job.has("federation.concurrency")) devices = std::max(devices, job.federation.concurrency);
  if (job.has("federation.updates_per_round")) devices = std::max(devices, job.federation.updates_per_round);
  job.simulation.devices = std::min({job.simulation.devices, devices, examples});
}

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

Result<std::shared_ptr<const Dataset>> share_of(Job job, std::shared_ptr<const Dataset> dataset,
                                                const std::string& device) {
  fit_fleet_to_data(job, dataset->size());
  const Fleet fleet = RP_TRY(split_fleet(job, std::move(dataset)));
  int64_t index = -1;
  std::from_chars(device.data() + (device.rfind('-') + 1), device.data() + device.size(), index);
  if (index >= 0 && index < fleet.size && fleet.id_of(index) == device) return fleet.data_of(index);
  return invalid(job.place_of("simulation"), " has no device ", quote(device), "; its ids are ",
                 fleet.id_of(0), " to ", fleet.id_of(fleet.size - 1));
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
