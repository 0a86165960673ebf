// The simulated devices and their data.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/result.h"
#include "data/dataset.h"
#include "federation/job.h"

namespace redpoll {

struct DeviceData {
  std::string id;
  std::shared_ptr<const Dataset> dataset;
};

/// Devices are made when they are asked for, so an idle one costs nothing. Any threads may ask.
struct Fleet {
  int64_t size = 0;
  std::function<std::string(int64_t index)> id_of;
  std::function<std::shared_ptr<const Dataset>(int64_t index)> data_of;
  bool uniform = false;  // every device has as many examples
};

/// The default number of devices gives way to few examples.
void fit_fleet_to_data(Job& job, int64_t examples);

/// "device-0", "device-1" and so on, with `dataset` shared out as the job's `[simulation]` says.
Result<Fleet> split_fleet(const Job& job, std::shared_ptr<const Dataset> dataset);

/// The examples that a simulation of this job gives to one device.
Result<std::shared_ptr<const Dataset>> share_of(Job job, std::shared_ptr<const Dataset> dataset,
                                                const std::string& device);

/// How many examples the devices hold, in rising order; just one number for a uniform fleet.
std::vector<int64_t> device_sizes(const Fleet& fleet);

/// Refuses an id that is given twice.
Result<Fleet> listed_fleet(std::vector<DeviceData> devices);

}  // namespace redpoll
