// `read_partition`: the forms in which a partition comes as a file.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/json.h"
#include "device/data/tables/cells.h"
#include "device/data/tables/unicode.h"
#include "device/formats/sniff.h"
#include "host/charset/text_encoding.h"
#include "host/readers/arrays/stored_array.h"
#include "host/readers/partition.h"
#include "host/readers/tables/csv_columns.h"

namespace redpoll {
namespace {

using PartitionDevices = std::vector<Partition::Device>;

Status add_partition_device(PartitionDevices& devices, std::string id) {
  if (devices.size() == kMaxPartitionDevices)
    return invalid("it has more than the limit of ", kMaxPartitionDevices, " devices");
  devices.push_back({std::move(id)});
  return {};
}

// A careless conversion writes whole numbers as 3.0.
bool is_row_number(double number) {
  constexpr double kLargestExact = 0x1p53;
  return number == std::floor(number) && std::abs(number) <= kLargestExact;
}

// `shown` is as the file has it.
Status add_partition_row(Partition::Device& device, std::optional<double> number, std::string_view shown) {
  if (!number || !is_row_number(*number))
    return invalid("device ", quote(device.id), " has ", quote(shown), ", which is not a row's whole number");
  device.rows.push_back(static_cast<int64_t>(*number));
  return {};
}

Status add_json_value(const ParsedValue& parsed, bool is_keyed, PartitionDevices& devices) {
  const Tree& value = parsed.value;
  const bool is_list = value.as<Tree::List>() != nullptr;
  if (parsed.keys.size() == 1) {
    RP_TRY(add_partition_device(devices, is_keyed ? std::string(parsed.keys[0]) : text(devices.size())));
    if (is_list) return {};
    return invalid("device ", quote(devices.back().id),
                   R"( needs a list of rows, as in {"ann": [0, 2], "bob": [1]})");
  }
  if (const auto* row = value.as<int64_t>()) {
    devices.back().rows.push_back(*row);
    return {};
  }
  const auto* number = value.as<double>();
  if (number != nullptr) return add_partition_row(devices.back(), *number, parsed.digits);
  const bool is_nested = is_list || value.as<Tree::Table>() != nullptr;
  return add_partition_row(devices.back(), std::nullopt, is_nested ? "a list or table" : to_json(value));
}

Result<PartitionDevices> parse_json_partition(std::string_view content) {
  PartitionDevices devices;
  bool is_keyed = false;
  const auto visit = [&](const ParsedValue& parsed) -> Status {
    if (!parsed.keys.empty()) return add_json_value(parsed, is_keyed, devices);
    is_keyed = parsed.value.as<Tree::Table>() != nullptr;
    return {};
  };
  RP_TRY(scan_json(content, visit, "not valid JSON"));
  return devices;
}

// The columns of the device and of the row. Nothing is guessed from other names: a table of devices and their
// labels would pass for a partition.
Result<std::pair<size_t, size_t>> partition_columns(const Columns& columns) {
  const auto find = [&](std::initializer_list<std::string_view> names) -> std::optional<size_t> {
    for (const std::string_view name : names) {
      const auto found =
          std::ranges::find(columns.names, name, [](const std::string& one) { return folded(one); });
      if (found != columns.names.end()) return static_cast<size_t>(found - columns.names.begin());
    }
    return std::nullopt;
  };
  const std::optional<size_t> device =
      find({"device", "device_id", "client", "client_id", "user", "user_id", "partition", "partition_id"});
  const std::optional<size_t> row = find({"row", "index"});
  if (device && row) return std::pair(*device, *row);
  return invalid(
      "a partition is JSON, an .npz file, or a table whose header has 'device' and 'row'; this one starts "
      "with ",
      some_of(columns.names));
}

Result<PartitionDevices> parse_csv_partition(std::string_view content) {
  OpenTable table = RP_TRY(open_table(content, {.header = true}, {}));
  const std::pair<size_t, size_t> columns = RP_TRY(partition_columns(table.columns));
  PartitionDevices devices;
  Names ids;
  for (CsvRow row; RP_TRY(table.rows.next(row));) {
    RP_TRY(table.columns.check_width(row));
    const std::string id = unescaped(without_zero_fraction(row.cells[columns.first]));
    if (id.empty()) return invalid("line ", row.line, ": the device is missing");
    const auto device = static_cast<size_t>(ids.number_of(id).value());
    if (device == devices.size()) RP_TRY(add_partition_device(devices, ids.list()[device]));
    const std::string_view cell = row.cells[columns.second];
    const std::optional<int64_t> whole = parse_integer(without_zero_fraction(cell));
    // Not as a fraction, since 1.000 may be a thousand.
    const bool is_clear = whole && !cell.ends_with(".000") && !cell.ends_with(",000");
    RP_TRY(add_partition_row(devices[device],
                             is_clear ? std::optional(static_cast<double>(*whole)) : std::nullopt, cell)
               .within("line ", row.line));
  }
  return devices;
}

Status add_array_rows(const StoredArray& array, Partition::Device& device) {
  if (array.shape.size() != 1 || array.character_width > 0 || array.dtype == DType::kBool)
    return invalid("device ", quote(device.id), " needs an array of row numbers, with one dimension");
  if (array.shape[0] == 0) return {};
  const std::shared_ptr<const Dataset> column = RP_TRY(dataset_of_arrays(device.id, {array}, {}));
  const Tensor rows = RP_TRY(read_column(*column, 0, DType::kFloat64));
  for (const double row : rows.as<double>())
    RP_TRY(add_partition_row(device, row, is_row_number(row) ? "" : text(row)));
  return {};
}

Result<PartitionDevices> parse_array_partition(const std::vector<NamedArray>& arrays) {
  PartitionDevices devices;
  size_t bytes = 0;  // as int64, since a small file may unpack to any size
  for (const NamedArray& named : arrays) {
    RP_TRY(add_partition_device(devices, named.name));
    const StoredArray array = RP_TRY(named.open());
    bytes += static_cast<size_t>(element_count(array.shape)) * sizeof(int64_t);
    if (bytes > kMaxPartitionBytes)
      return invalid("its rows take more than the limit of ", kMaxPartitionBytes, " bytes");
    RP_TRY(add_array_rows(array, devices.back()));
  }
  return devices;
}

Result<PartitionDevices> parse_partition(std::string content) {
  const ByteView bytes = bytes_of(content);
  if (is_zip(bytes)) return parse_array_partition(RP_TRY(arrays_in_npz({bytes}, "the archive")));
  if (format_of(bytes) == "safetensors")
    return parse_array_partition(RP_TRY(arrays_in_safetensors({bytes}, "the arrays")));
  if (content.starts_with(kNpyMagic) || content.starts_with('\x80')) {
    return invalid("a pickle or an .npy file is not read as a partition; load it in Python, and give it to ",
                   "redpoll.simulate as `partition`, or save it as JSON");
  }
  const std::string decoded = RP_TRY(decode_text(std::move(content)));
  const size_t start = decoded.find_first_not_of(" \t\r\n");
  if (start == std::string::npos) return invalid("the file is empty");
  return decoded[start] == '{' || decoded[start] == '[' ? parse_json_partition(decoded)
                                                        : parse_csv_partition(decoded);
}

}  // namespace

Result<Partition> read_partition(const std::string& path) {
  InputFile file = RP_TRY(InputFile::open(path));
  std::string content;
  std::array<char, 1 << 16> piece{};
  while (const size_t count = RP_TRY(file.read(std::as_writable_bytes(std::span(piece))))) {
    if (content.size() + count > kMaxPartitionBytes)
      return invalid(path, ": the partition is larger than the limit of ", kMaxPartitionBytes, " bytes");
    content.append(piece.data(), count);
  }
  PartitionDevices devices = RP_TRY(parse_partition(std::move(content)).within(path));
  return Partition{path, std::move(devices)};
}

}  // namespace redpoll
