// A split that is made elsewhere: which rows of a data set each device holds.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "host/readers/request.h"

namespace redpoll {

constexpr size_t kMaxPartitionBytes = size_t{256} << 20U;
constexpr size_t kMaxPartitionDevices = 2'000'000;

struct Partition {
  struct Device {
    std::string id;
    std::vector<int64_t> rows;  // from 0, of the data as it is stored
  };

  std::string name;  // for messages
  std::vector<Device> devices;
};

/// JSON of ids to lists of rows, or a list of such lists; a CSV table of device and row; or an .npz or
/// safetensors file with an array for each device. Errors start with the path.
Result<Partition> read_partition(const std::string& path);

struct PartitionedData {
  /// Shorter ids first, and then in the order of their bytes. Their rows are now indices of examples.
  std::vector<Partition::Device> devices;
  std::vector<std::string> warnings;
  uint32_t checksum = 0;
};

/// Finds the examples that each device's rows became: none for a row that was left out, and several for a
/// long text. Refuses a row that the data lacks, an id that is empty or given twice, and data whose rows have
/// no certain order. If the data `is_private`, no message tells how many rows it has.
Result<PartitionedData> apply_partition(Partition partition, const LoadedData& data, bool is_private);

}  // namespace redpoll
