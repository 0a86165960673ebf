#include "datasets/csv_rows.h"

#include <algorithm>
#include <map>

namespace redpoll {
namespace {

constexpr int kRowsToSample = 50;
constexpr std::string_view kNoBreakSpace = "\xC2\xA0";

std::string_view trimmed(std::string_view cell) {
  for (size_t before = 0; before != cell.size();) {
    before = cell.size();
    if (cell.starts_with(' ') || cell.starts_with('\t')) cell.remove_prefix(1);
    if (cell.ends_with(' ') || cell.ends_with('\t')) cell.remove_suffix(1);
    if (cell.starts_with(kNoBreakSpace)) cell.remove_prefix(kNoBreakSpace.size());
    if (cell.ends_with(kNoBreakSpace)) cell.remove_suffix(kNoBreakSpace.size());
  }
  return cell;
}

}  // namespace

CommonWidth common_width(std::string_view content, char delimiter) {
  CsvRows rows(content, delimiter);
  CsvRow row;
  std::map<size_t, int> widths;
  CommonWidth common;
  for (int i = 0; i < kRowsToSample; ++i) {
    const Result<bool> more = rows.next(row);
    if (!more.ok() || !*more) break;
    const size_t width = row.cells.size();
    if (width > 1 && ++widths[width] >= common.rows) common = {row.filled_width(), widths[width]};
  }
  return common;
}

char detect_delimiter(std::string_view content) {
  char best = ',';
  CommonWidth most;
  // The comma comes last and so loses ties: beside another delimiter it is a decimal comma.
  for (const char candidate : {'\t', ';', '|', ','}) {
    const CommonWidth common = common_width(content, candidate);
    // A title with a comma in it may add a row.
    if (common.rows > most.rows + (most.rows > 1 ? 1 : 0)) {
      most = common;
      best = candidate;
    }
  }
  return best;
}

size_t CsvRow::filled_width() const {
  size_t width = cells.size();
  while (width > 0 && cells[width - 1].empty()) --width;
  return width;
}

std::string unescaped(std::string_view cell) {
  std::string plain;
  for (size_t i = 0; i < cell.size(); i += cell.substr(i).starts_with("\"\"") ? 2 : 1) plain += cell[i];
  return plain;
}

Result<bool> CsvRows::next(CsvRow& row) {
  while (!rest_.empty()) {
    const Status status = read_row(row);
    if (!status.ok()) return status.error().within("line ", row.line, ", column ", row.cells.size() + 1);
    if (!std::ranges::all_of(row.cells, &std::string_view::empty)) return true;
  }
  return false;
}

Status CsvRows::read_row(CsvRow& row) {
  row.line = line_;
  row.cells.clear();
  while (true) {
    if (row.cells.size() == kMaxCsvColumns) return invalid("the limit is ", kMaxCsvColumns, " columns");
    skip_spaces();
    row.cells.push_back(trimmed(rest_.starts_with('"') ? RP_TRY(quoted_cell()) : plain_cell()));
    if (!rest_.starts_with(delimiter_)) break;
    rest_.remove_prefix(1);
  }
  if (rest_.starts_with('\r')) rest_.remove_prefix(1);
  if (rest_.starts_with('\n')) rest_.remove_prefix(1);
  ++line_;
  return {};
}

void CsvRows::skip_spaces() {
  while (rest_.starts_with(' ')) rest_.remove_prefix(1);
}

std::string_view CsvRows::plain_cell() {
  size_t length = 0;
  while (length < rest_.size() && !ends_cell(rest_[length])) ++length;
  const std::string_view cell = rest_.substr(0, length);
  rest_.remove_prefix(length);
  return cell;
}

Result<std::string_view> CsvRows::quoted_cell() {
  size_t close = rest_.find('"', 1);
  while (close != std::string_view::npos && rest_.substr(close).starts_with("\"\"")) {
    close = rest_.find('"', close + 2);
  }
  if (close == std::string_view::npos) return invalid("a quote is opened and never closed");
  const std::string_view cell = rest_.substr(1, close - 1);
  line_ += std::ranges::count(cell, '\n');
  rest_.remove_prefix(close + 1);
  skip_spaces();
  if (!rest_.empty() && !ends_cell(rest_[0])) return invalid("there is text after a closing quote");
  return cell;
}

}  // namespace redpoll
