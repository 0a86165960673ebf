// A job's `simulation.fleet`: how quick, how reliable and how often available simulated devices are.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "host/job/job.h"

namespace redpoll {

struct DeviceClass {
  std::string name;
  double share = 1;  // of the fleet, relative to the other classes' shares
  double gflops = 5;
  double download_mbps = 20;
  double upload_mbps = 5;
  Duration delay = std::chrono::seconds(1);  // of each task, whatever its size
  double variation = 0;                      // the deviation of the logarithm of a task's time
  double dropout = 0;                        // the chance that a task is never heard of again
  double hours = 24;                         // of each day that it is available
  std::optional<double> start;               // the hour at which those begin; absent for each device's own
};

/// Sets one of the members by its name. An error continues a sentence about that key.
Status set_trait(DeviceClass& traits, const std::string& key, const Tree& value);

/// From a table or a list of them; one default class from null. An error continues a sentence that starts
/// with the key.
Result<std::vector<DeviceClass>> device_classes(const Tree& fleet);

/// The share of the job's devices that is available at any one time, by the hours of their classes.
double available_share(const Job& job);

}  // namespace redpoll
