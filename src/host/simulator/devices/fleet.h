// The simulated devices and their data.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/result.h"
#include "host/job/job.h"
#include "host/readers/partition.h"

namespace redpoll {

struct DeviceData {
  std::string id;
  std::shared_ptr<const Dataset> dataset;
};

/// Devices are made when they are asked for, so an idle one costs nothing. Any threads may ask.
struct Fleet {
  using Source = std::function<std::shared_ptr<const Dataset>(int64_t index)>;

  int64_t size = 0;
  std::function<std::string(int64_t index)> id_of;
  Source data_of;
  bool uniform = false;             // every device has as many examples
  Source held_out_of;               // empty if no device has any; it gives null for one that has none
  uint32_t partition_checksum = 0;  // these two are of a given split
  std::vector<std::string> warnings;
};

/// The data shared out as the job's `[simulation]` says: by a partition, among its owners, or else among
/// "device-0", "device-1" and so on. Defaults that depend on the data are settled in `job`. A `partition`
/// replaces the job's file.
Result<Fleet> split_fleet(Job& job, const LoadedData& data, std::optional<Partition> partition = {});

/// Refuses an id that is given twice.
Result<Fleet> listed_fleet(std::vector<DeviceData> devices);

/// Splits a data set that says whose each example is.
std::vector<DeviceData> by_owner(const std::shared_ptr<const Dataset>& dataset, const Owners& owners);

/// `simulation.held_out`, or its default.
double held_out_share(const Job& job);

/// Moves `simulation.held_out` of each device's examples from training to `held_out_of`.
Fleet holding_out(Fleet fleet, const Job& job);

/// What a simulation of this job gives to one device.
struct Share {
  std::shared_ptr<const Dataset> training;
  std::shared_ptr<const Dataset> held_out;  // may be null
};
Result<Share> share_of(Job job, const LoadedData& data, const std::string& device);

/// How many examples the devices hold, in rising order; just one number for a uniform fleet.
std::vector<int64_t> device_sizes(const Fleet& fleet);

}  // namespace redpoll
