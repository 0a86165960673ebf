#include "datasets/csv_rows.h"

#include <algorithm>
#include <map>

namespace redpoll {
namespace {

constexpr int kRowsToSample = 50;
constexpr std::string_view kNoBreakSpace = "\xC2\xA0";

void append_utf8(std::string& out, uint32_t code) {
  const unsigned tail = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  out += static_cast<char>(tail == 0 ? code : (0xFF80U >> tail) | (code >> (6 * tail)));
  for (unsigned i = tail; i > 0; --i) out += static_cast<char>(0x80U | ((code >> (6 * (i - 1))) & 0x3FU));
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](size_t at) {
    const auto byte = [&](bool second) { return static_cast<uint8_t>(bytes[at + (second ? 1 : 0)]); };
    return byte(!big_endian) * 256U + byte(big_endian);
  };
  std::string out;
  for (size_t at = 2; at + 1 < bytes.size(); at += 2) {
    uint32_t code = unit(at);
    if ((code & 0xFC00U) == 0xD800U && at + 3 < bytes.size()) {
      at += 2;
      code = 0x10000U + ((code & 0x3FFU) << 10U) + (unit(at) & 0x3FFU);
    }
    append_utf8(out, code);
  }
  return out;
}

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

// How many of the first rows share the commonest width above 1.
int evenness(std::string_view content, char delimiter) {
  CsvRows rows(content, delimiter);
  CsvRow row;
  std::map<size_t, int> widths;
  int most = 0;
  for (int i = 0; i < kRowsToSample; ++i) {
    const Result<bool> more = rows.next(row);
    if (!more.ok() || !*more) break;
    if (row.cells.size() > 1) most = std::max(most, ++widths[row.cells.size()]);
  }
  return most;
}

}  // namespace

Result<std::string> decode_text(std::string content) {
  if (content.starts_with("\xFF\xFE") || content.starts_with("\xFE\xFF")) {
    content = from_utf16(content, content[0] == '\xFE');
  } else if (content.starts_with("\xEF\xBB\xBF")) {
    content.erase(0, 3);
  }
  if (content.find('\0') != std::string::npos) {
    return invalid("damaged, or in a format that we do not read: it is neither an IDX file nor CSV text");
  }
  return content;
}

char detect_delimiter(std::string_view content) {
  char best = ',';
  int most = 0;
  // The comma comes last and so loses ties: beside another delimiter it is a decimal comma.
  for (const char candidate : {'\t', ';', '|', ','}) {
    const int even = evenness(content, candidate);
    if (even > most) {
      most = even;
      best = candidate;
    }
  }
  return best;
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
