// Reads an availability trace: a table with a row for each device, or for each time that it is available.
#include <algorithm>
#include <cmath>

#include "device/data/tables/cells.h"
#include "device/data/tables/unicode.h"
#include "device/formats/crc32.h"
#include "host/charset/text_encoding.h"
#include "host/readers/files/input_file.h"
#include "host/readers/tables/csv_columns.h"
#include "host/simulator/devices/profiles.h"

namespace redpoll {
namespace {

constexpr double kMaxTraceSeconds = 366 * 86'400;

class TraceReader {
 public:
  explicit TraceReader(const OpenTable& table)
      : columns_(table.columns), numbers_(DecimalMark::kUnknown, table.rows.delimiter()) {
    for (const std::string& name : columns_.names) keys_.push_back(folded(name));
  }

  Status check_header() const {
    const std::vector<std::string> known = {"device", "class",     "gflops",  "download_mbps", "upload_mbps",
                                            "delay",  "variation", "dropout", "from",          "until"};
    for (size_t i = 0; i < keys_.size(); ++i) {
      if (!keys_[i].empty() && std::ranges::count(known, keys_[i]) == 0)
        return invalid("line ", columns_.first_line, ", ", columns_.describe(i),
                       " is none of a trace's: ", join(known));
    }
    if (std::ranges::count(keys_, "from") != std::ranges::count(keys_, "until"))
      return invalid("a trace needs both of the columns 'from' and 'until', or neither");
    return {};
  }

  Status add(const CsvRow& row) {
    RP_TRY(columns_.check_width(row));
    const auto column = static_cast<size_t>(std::ranges::find(keys_, "device") - keys_.begin());
    size_t index = trace_.devices.size();
    if (column < keys_.size())
      index =
          trace_.by_id.try_emplace(unescaped(without_zero_fraction(row.cells[column])), index).first->second;
    if (index == trace_.devices.size()) trace_.devices.push_back({{"traced"}});
    TracedDevice& device = trace_.devices[index];
    Window window;
    for (size_t i = 0; i < keys_.size(); ++i) {
      if (i != column && !keys_[i].empty() && !row.cells[i].empty())
        RP_TRY(read_cell(row, i, device.device_class, window));
    }
    if (window.until == Time::max())
      return window.from == Time() ? Status() : invalid("line ", row.line, ": 'until' is empty");
    if (window.until <= window.from) return invalid("line ", row.line, ": 'until' must come after 'from'");
    device.windows.push_back(window);
    trace_.period = std::max<Duration>(trace_.period, std::chrono::ceil<std::chrono::days>(window.until));
    return {};
  }

  Result<Trace> finish() {
    if (trace_.devices.empty()) return invalid("the trace has no devices");
    RP_TRY(numbers_.check());
    for (TracedDevice& device : trace_.devices) join_windows(device.windows);
    return std::move(trace_);
  }

 private:
  Status read_cell(const CsvRow& row, size_t column, DeviceClass& device_class, Window& window) {
    const std::string& key = keys_[column];
    const std::string_view cell = row.cells[column];
    if (key == "class") {
      device_class.name = unescaped(cell);
      return {};
    }
    const auto location = [&] { return text("line ", row.line, ", ", columns_.describe(column)); };
    const std::optional<double> number = numbers_.parse(cell);
    if (!number) return invalid(location(), ": ", quote(cell), " is not a number");
    numbers_.see(cell, location);
    if (key != "from" && key != "until" && key != "delay") {
      const Status status = set_trait(device_class, key, *number);
      return status.ok() ? status : invalid(location(), " ", status.error().message);
    }
    if (std::isnan(*number) || *number < 0 || *number > kMaxTraceSeconds)
      return invalid(location(), " must be from 0 to ", kMaxTraceSeconds, " seconds since the start, but is ",
                     quote(cell));
    (key == "from"    ? window.from
     : key == "until" ? window.until
                      : device_class.delay) = Duration(std::llround(*number * 1000));
    return {};
  }

  void join_windows(std::vector<Window>& windows) const {
    std::ranges::sort(windows, {}, &Window::from);
    std::vector<Window> joined;
    for (const Window& window : windows) {
      if (joined.empty() || window.from > joined.back().until) joined.push_back(window);
      joined.back().until = std::max(joined.back().until, window.until);
    }
    // A device that is available when the trace starts again stays so.
    if (!joined.empty() && joined.front().from == Time() && joined.back().until == trace_.period) {
      joined.back().until += joined.front().until;
      joined.erase(joined.begin());
    }
    windows = std::move(joined);
  }

  const Columns& columns_;
  NumberReader numbers_;
  std::vector<std::string> keys_;
  Trace trace_;
};

Result<Trace> parse_trace(std::string encoded) {
  const std::string content = RP_TRY(decode_text(std::move(encoded)));
  OpenTable table = RP_TRY(open_table(content, {.header = true}, {}));
  TraceReader reader(table);
  RP_TRY(reader.check_header());
  for (CsvRow row; RP_TRY(table.rows.next(row));) RP_TRY(reader.add(row));
  Trace trace = RP_TRY(reader.finish());
  trace.checksum = crc32_of(bytes_of(content));
  return trace;
}

}  // namespace

Result<Trace> read_trace(const std::string& path) {
  InputFile file = RP_TRY(InputFile::open(path));
  return parse_trace(RP_TRY(file.read_rest())).within(path);
}

}  // namespace redpoll
