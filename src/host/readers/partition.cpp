// `apply_partition`. The files of partitions are read in partition_files.cpp.
#include "host/readers/partition.h"

#include <algorithm>

#include "device/formats/crc32.h"

namespace redpoll {
namespace {

Status sort_devices(std::vector<Partition::Device>& devices) {
  if (devices.empty()) return invalid("it has no device");
  std::ranges::sort(devices, {}, [](const Partition::Device& one) {
    return std::pair(one.id.size(), std::string_view(one.id));
  });
  if (devices[0].id.empty()) return invalid("a device's id is empty");
  const auto twice = std::ranges::adjacent_find(devices, {}, &Partition::Device::id);
  if (twice != devices.end()) return invalid("device ", quote(twice->id), " is named twice");
  return {};
}

Status check_rows_exist(const Partition::Device& device, int64_t count, const std::string& data,
                        bool is_private) {
  for (const int64_t row : device.rows) {
    if (row >= 0 && row < count) continue;
    const std::string has = text("device ", quote(device.id), " has row ", row);
    if (row < 0) return invalid(has, ", which is negative; rows count from 0");
    if (is_private) return invalid(has, ", which is past the end of ", data, "; rows count from 0");
    return invalid(has, ", but the rows of ", data, " are 0 to ", count - 1);
  }
  return {};
}

// Each of these may be meant, but is also what a partition of other data looks like.
std::vector<std::string> oddities_of(const Partition& partition, int64_t count) {
  std::vector<int64_t> uses(static_cast<size_t>(count));
  for (const Partition::Device& device : partition.devices) {
    for (const int64_t row : device.rows) ++uses[static_cast<size_t>(row)];
  }
  std::vector<std::string> warnings;
  const auto warn_of = [&](const char* what, auto is_odd) {
    const auto first = std::ranges::find_if(uses, is_odd);
    if (first == uses.end()) return;
    warnings.push_back(text(partition.name, ": ", std::ranges::count_if(uses, is_odd), " of the ", count,
                            " rows are ", what, "; the first is row ", first - uses.begin()));
  };
  warn_of("on no device", [](int64_t times) { return times == 0; });
  warn_of("given more than once", [](int64_t times) { return times > 1; });
  return warnings;
}

std::vector<int64_t> examples_of_rows(const std::vector<int64_t>& rows, const StoredRows& stored) {
  std::vector<int64_t> examples;
  for (const int64_t row : rows) {
    const auto found = std::ranges::equal_range(stored.of_example, row);
    for (auto one = found.begin(); one != found.end(); ++one)
      examples.push_back(one - stored.of_example.begin());
  }
  return examples;
}

}  // namespace

Result<PartitionedData> apply_partition(Partition partition, const LoadedData& data, bool is_private) {
  const std::string name = data.dataset->name();
  if (data.has_own_order) {
    return invalid(partition.name, ": the examples of ", name,
                   " have no row numbers, since programs list its files or users in different orders. Store "
                   "it as one table or as arrays, in the order that the partition was made for");
  }
  RP_TRY(sort_devices(partition.devices).within(partition.name));
  const int64_t count = data.stored_rows ? data.stored_rows->count : data.dataset->size();
  for (const Partition::Device& device : partition.devices)
    RP_TRY(check_rows_exist(device, count, name, is_private).within(partition.name));
  PartitionedData result;
  if (!is_private) result.warnings = oddities_of(partition, count);
  for (Partition::Device& device : partition.devices) {
    result.checksum = crc32_of(bytes_of(text(device.id, " ", device.rows.size(), " ")), result.checksum);
    result.checksum = crc32_of(std::as_bytes(std::span(device.rows)), result.checksum);
    if (data.stored_rows) device.rows = examples_of_rows(device.rows, *data.stored_rows);
  }
  result.devices = std::move(partition.devices);
  return result;
}

}  // namespace redpoll
