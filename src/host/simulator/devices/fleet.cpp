#include "host/simulator/devices/fleet.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>
#include <unordered_set>

#include "host/readers/split.h"
#include "host/statistics/sums_model.h"

namespace redpoll {

namespace {

// Lowers the default number of devices if there are few examples.
void fit_fleet_to_data(Job& job, int64_t examples) {
  constexpr int64_t kMinDefaultExamples = 10;  // examples on a device
  if (job.has("simulation.devices") || job.simulation.examples_per_device) return;
  int64_t devices = std::max<int64_t>(1, examples / kMinDefaultExamples);
  if (job.has("federation.concurrency")) devices = std::max(devices, job.federation.concurrency);
  if (job.has("federation.updates_per_round")) devices = std::max(devices, job.federation.updates_per_round);
  job.simulation.devices = std::min({job.simulation.devices, devices, examples});
}

SplitOptions split_options(const SimulationSettings& simulation) {
  SplitOptions options{.devices = simulation.devices};
  if (simulation.split == SplitKind::kDirichlet || simulation.split == SplitKind::kSizes)
    options.alpha = simulation.alpha;
  if (simulation.split == SplitKind::kLabels) options.labels_per_device = simulation.labels_per_device;
  if (simulation.split == SplitKind::kSizes) {
    options.skew = Skew::kSizes;
  } else {
    options.examples_per_device = simulation.examples_per_device;
  }
  return options;
}

// The rows that a device trains on, or those that it holds out. Each kind keeps its order.
std::shared_ptr<const Dataset> part_of(std::shared_ptr<const Dataset> all, double share, RandomKey key,
                                       bool held_out) {
  const int64_t size = all->size();
  const int64_t held =
      size < 2 ? 0 : std::clamp<int64_t>(std::llround(share * static_cast<double>(size)), 1, size - 1);
  std::vector<int64_t> rows(static_cast<size_t>(size));
  std::iota(rows.begin(), rows.end(), int64_t{0});
  Random(key).shuffle(std::span(rows));
  rows.erase(held_out ? rows.begin() + held : rows.begin(), held_out ? rows.end() : rows.begin() + held);
  std::ranges::sort(rows);
  return subset(std::move(all), std::move(rows));
}

std::optional<int64_t> index_of(const Fleet& fleet, const std::string& device, bool is_numbered) {
  int64_t index = 0;
  if (is_numbered)
    std::from_chars(device.data() + (device.rfind('-') + 1), device.data() + device.size(), index);
  while (!is_numbered && index < fleet.size && fleet.id_of(index) != device) ++index;
  return index >= 0 && index < fleet.size && fleet.id_of(index) == device ? std::optional(index)
                                                                          : std::nullopt;
}

Result<Fleet> given_fleet(const Job& job, const LoadedData& data, std::optional<Partition> partition) {
  if (!partition && job.simulation.partition.empty())
    return invalid(job.location_of("simulation.split"),
                   " is 'given', but simulation.partition names no file");
  if (!partition) partition = RP_TRY(read_partition(job.simulation.partition));
  PartitionedData shares = RP_TRY(apply_partition(std::move(*partition), data, job.privacy.is_on));
  std::vector<DeviceData> devices;
  for (Partition::Device& one : shares.devices)
    devices.push_back({std::move(one.id), subset(data.dataset, std::move(one.rows))});
  Fleet fleet = RP_TRY(listed_fleet(std::move(devices)));
  fleet.partition_checksum = shares.checksum;
  fleet.warnings = std::move(shares.warnings);
  return fleet;
}

}  // namespace

Result<Fleet> split_fleet(Job& job, const LoadedData& data, std::optional<Partition> partition) {
  SimulationSettings& simulation = job.simulation;
  if (simulation.split == SplitKind::kGiven) return given_fleet(job, data, std::move(partition));
  const bool has_owners = !data.owners.ids.empty();
  if (has_owners && !job.has("simulation.split") && !simulation.examples_per_device)
    simulation.split = SplitKind::kColumn;
  if (simulation.split == SplitKind::kColumn) {
    if (has_owners) return listed_fleet(by_owner(data.dataset, data.owners));
    return invalid(job.location_of("simulation.split"), " is 'column', but ", data.dataset->name(),
                   " does not say whose each example is; name the column or array in data.device_column");
  }
  fit_fleet_to_data(job, data.dataset->size());
  const SplitOptions options = split_options(simulation);
  const RandomKey key = RandomKey(static_cast<uint64_t>(job.seed)).with("split");
  const std::shared_ptr<const Dataset> labelled = RP_TRY(labelled_for_split(job, data.dataset));
  Split split = RP_TRY(split_dataset(*labelled, options, key).within(job.location_of("simulation")));
  return Fleet{.size = simulation.devices,
               .id_of = [](int64_t index) { return text("device-", index); },
               .data_of = [whole = data.dataset,
                           split = std::move(split)](int64_t index) { return subset(whole, split(index)); },
               .uniform = options.examples_per_device.has_value()};
}

std::vector<DeviceData> by_owner(const std::shared_ptr<const Dataset>& dataset, const Owners& owners) {
  std::vector<std::vector<int64_t>> rows(owners.ids.size());
  for (int64_t row = 0; const int32_t owner : owners.of_row)
    rows[static_cast<size_t>(owner)].push_back(row++);
  std::vector<DeviceData> devices;
  for (size_t i = 0; i < rows.size(); ++i)
    devices.push_back({owners.ids[i], subset(dataset, std::move(rows[i]))});
  return devices;
}

double held_out_share(const Job& job) {
  constexpr double kDefaultShare = 0.2;
  return job.simulation.held_out.value_or(job.evaluation.devices > 0 ? kDefaultShare : 0);
}

Fleet holding_out(Fleet fleet, const Job& job) {
  const double share = held_out_share(job);
  if (share == 0) return fleet;
  const RandomKey key = RandomKey(static_cast<uint64_t>(job.seed)).with("held out");
  const auto whole = std::make_shared<const Fleet>(fleet);
  for (const auto& [source, held_out] :
       {std::pair{&fleet.data_of, false}, std::pair{&fleet.held_out_of, true}}) {
    *source = [whole, share, key, is_held_out = held_out](int64_t index) {
      return part_of(whole->data_of(index), share, key.with(whole->id_of(index)), is_held_out);
    };
  }
  return fleet;
}

Result<Share> share_of(Job job, const LoadedData& data, const std::string& device) {
  const Fleet fleet = holding_out(RP_TRY(split_fleet(job, data)), job);
  const bool is_numbered =
      job.simulation.split != SplitKind::kColumn && job.simulation.split != SplitKind::kGiven;
  if (const std::optional<int64_t> index = index_of(fleet, device, is_numbered))
    return Share{fleet.data_of(*index), fleet.held_out_of ? fleet.held_out_of(*index) : nullptr};
  return invalid(job.location_of("simulation"), " has no device ", quote(device), "; its ids are ",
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
  return Fleet{.size = std::ssize(*shared),
               .id_of = [shared](int64_t index) { return (*shared)[static_cast<size_t>(index)].id; },
               .data_of = [shared](int64_t index) { return (*shared)[static_cast<size_t>(index)].dataset; }};
}

}  // namespace redpoll
