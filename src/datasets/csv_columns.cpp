#include "datasets/csv_columns.h"

#include <algorithm>
#include <charconv>

#include "data/cells.h"
#include "datasets/names.h"

namespace redpoll {
namespace {

constexpr const char* kUsualLabels[] = {"label", "target", "class", "y"};

bool is_word(std::string_view cell) { return !cell.empty() && !parse_number(cell); }

// Words above the table: alone on their line, or fewer than the table's columns.
bool is_title(const CsvRow& row, const CsvRow& next, size_t table_width) {
  const size_t width = row.filled_width();
  if (row.cells[0].starts_with("# ")) return true;
  if (std::ranges::none_of(row.cells, is_word)) return false;
  const bool is_above_header =
      next.filled_width() > width && std::ranges::count_if(next.cells, is_word) + 1 >= std::ssize(next.cells);
  return width == 1 || (width < table_width && (width + 1 < table_width || is_above_header));
}

Result<bool> is_header(const CsvRow& row, const CsvRow& next) {
  size_t words = 0;
  size_t numbers = 0;
  bool counting = true;  // pandas names its columns 0, 1, 2 and so on
  std::optional<double> previous;
  for (const std::string_view cell : row.cells) {
    const std::optional<double> number = parse_number(cell);
    if (!number) {
      words += cell.empty() ? 0 : 1;
      continue;
    }
    ++numbers;
    counting = counting && (previous ? *number == *previous + 1 : *number == 0 || *number == 1) &&
               cell.find('.') == std::string_view::npos;
    previous = number;
  }
  const bool names_label = std::ranges::any_of(
      row.cells, [](std::string_view cell) { return std::ranges::count(kUsualLabels, lowered(cell)) > 0; });
  const bool is_like_next = std::ranges::equal(row.cells, next.cells, {}, is_word, is_word);
  if (numbers == 0 || (counting && words > 0 && numbers > 1 && (names_label || !is_like_next))) return true;
  if ((words == 0 || is_like_next) && !(counting && numbers > 3)) return false;
  return invalid("line ", row.line, " could be a header or an example; set data.header to true or false");
}

char delimiter_of(std::string_view content, const std::string& named) {
  for (const auto& [name, letter] :
       {std::pair{"comma", ','}, {"semicolon", ';'}, {"tab", '\t'}, {"bar", '|'}}) {
    if (named == name) return letter;
  }
  return detect_delimiter(content);
}

}  // namespace

std::string Columns::describe(size_t column) const {
  const bool has_name = !names.empty() && !names[column].empty();
  return text("column ", column + 1, has_name ? text(" (", quote(names[column]), ")") : "");
}

std::vector<size_t> Columns::named(std::string_view name) const {
  std::vector<size_t> exact;
  std::vector<size_t> similar;
  const std::string wanted = lowered(name);
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i] == name) exact.push_back(i);
    if (lowered(names[i]) == wanted) similar.push_back(i);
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

Result<size_t> Columns::find_label(const std::string& wanted) const {
  if (!wanted.empty()) return find(wanted).within("the label");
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

Result<OpenTable> open_table(std::string_view content, const DataOptions& options) {
  const char delimiter = delimiter_of(content, options.delimiter);
  const size_t width = common_width(content, delimiter).cells;
  CsvRows rows(content, delimiter);
  while (true) {
    const CsvRows before = rows;
    CsvRow row;
    CsvRow next;
    if (!RP_TRY(rows.next(row)))
      return invalid("there is no table here: no line has cells cut by commas, semicolons or tabs");
    if (!RP_TRY(CsvRows(rows).next(next))) next.cells.clear();
    if (is_title(row, next, width)) continue;

    const bool header = options.header ? *options.header : RP_TRY(is_header(row, next));
    Columns columns{.first_line = row.line, .count = row.filled_width()};
    for (size_t i = 0; header && i < columns.count; ++i) columns.names.push_back(unescaped(row.cells[i]));
    return OpenTable{std::move(columns), header ? rows : before, delimiter};
  }
}

}  // namespace redpoll
