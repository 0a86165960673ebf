#include "host/readers/tables/csv_columns.h"

#include <algorithm>
#include <charconv>

#include "device/data/tables/unicode.h"
#include "host/readers/tables/csv_header.h"

namespace redpoll {
namespace {

// The width of a table without a header. A spreadsheet leaves empty columns at the right, but a column may
// also have gaps in every row that was sampled, or in every row of a few to predict for.
size_t count_columns(CsvRows rows, const CsvRow& first, size_t model_columns) {
  const size_t max = first.cells.size();
  size_t count = std::clamp<size_t>(model_columns, 1, max);
  for (CsvRow row; count < max;) {
    const Result<bool> more = rows.next(row);
    if (!more.ok() || !*more) break;
    count = std::max(count, std::min(row.filled_width(), max));
  }
  return count;
}

}  // namespace

std::string Columns::describe(size_t column) const {
  return text("column ", column + 1, has_name(column) ? text(" (", quote(names[column]), ")") : "");
}

std::vector<size_t> Columns::named(std::string_view name) const {
  std::vector<size_t> exact;
  std::vector<size_t> similar;
  const std::string spelled = normalised(name);
  const std::string wanted = folded(name);
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i] == spelled) exact.push_back(i);
    if (folded(names[i]) == wanted) similar.push_back(i);
  }
  return exact.empty() ? similar : exact;
}

Result<size_t> Columns::find(const std::string& wanted) const {
  const std::vector<size_t> found = named(wanted);
  if (found.size() == 1) return found[0];
  if (!found.empty()) {
    return invalid("columns ", found[0] + 1, " and ", found[1] + 1, " are both named ", quote(wanted),
                   "; give a number instead");
  }
  int64_t number = 0;
  const char* const end = wanted.data() + wanted.size();
  const auto width = static_cast<int64_t>(count);
  if (std::from_chars(wanted.data(), end, number).ptr == end) {
    if (number != 0 && number >= -width && number <= width) {
      return static_cast<size_t>(number > 0 ? number - 1 : width + number);
    }
    return invalid("there is no column ", wanted, "; they are numbered 1 to ", count);
  }
  if (names.empty()) {
    return invalid("there is no header to find ", quote(wanted), " in; give a number from 1 to ", count);
  }
  const std::optional<std::string> nearest = nearest_word(wanted, names);
  return invalid("no column is named ", quote(wanted),
                 nearest ? text("; did you mean ", quote(*nearest), "?")
                         : text("; the header has ", quote(join(names))));
}

Result<size_t> Columns::find_usual_label() const {
  for (const char* usual : kUsualLabels) {
    if (!named(usual).empty()) return find(usual).within("the label");
  }
  return count;
}

Status Columns::check_width(const CsvRow& row) const {
  if (row.cells.size() >= count && row.filled_width() <= count) return {};
  return invalid("line ", row.line, " has ", row.cells.size(), row.cells.size() == 1 ? " cell" : " cells",
                 ", but line ", first_line, " has ", count,
                 " columns; if the file is cut in the wrong places, set data.delimiter");
}

Result<OpenTable> open_table(std::string_view content, const DataOptions& options,
                             const DataDescription& known) {
  const TableSample sample = sample_table(content, options.delimiter, known);
  TableTop top = RP_TRY(find_table_top(sample, options, known));
  CsvRows rows = sample.start;
  CsvRow first;
  for (size_t i = 0; i < top.titles; ++i) RP_TRY(rows.next(first));
  CsvRows after_first = rows;
  const bool has_header = !top.names.empty();
  if (!RP_TRY(after_first.next(first)) ||
      (has_header && sample.width == 1 && top.titles + 1 == sample.rows.size()))
    return invalid("there is no table here: it has no rows of examples");
  const size_t count = has_header ? top.names.size() : count_columns(rows, first, known.features.size());
  return OpenTable{
      {first.line, count, std::move(top.names)}, has_header ? after_first : rows, rows.delimiter()};
}

}  // namespace redpoll
