#include "datasets/csv.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "datasets/csv_numbers.h"
#include "datasets/csv_rows.h"

namespace redpoll {
namespace {

std::string lowered(std::string_view word) {
  std::string out(word);
  for (char& letter : out) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return out;
}

// The columns of a table, and the part that each plays.
struct Columns {
  int64_t first_line = 0;
  size_t count = 0;
  std::vector<std::string> names;  // empty without a header
  size_t label = 0;
  std::vector<size_t> features;

  std::string describe(size_t column) const {
    const bool named = !names.empty() && !names[column].empty();
    return text("column ", column + 1, named ? text(" (", quote(names[column]), ")") : "");
  }

  std::vector<size_t> named(std::string_view name) const {
    std::vector<size_t> exact;
    std::vector<size_t> similar;
    const std::string wanted = lowered(name);
    for (size_t i = 0; i < names.size(); ++i) {
      if (names[i] == name) exact.push_back(i);
      if (lowered(names[i]) == wanted) similar.push_back(i);
    }
    return exact.empty() ? similar : exact;
  }

  Result<size_t> find(const std::string& wanted) const {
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
};

size_t filled_width(const CsvRow& row) {
  size_t width = row.cells.size();
  while (width > 0 && row.cells[width - 1].empty()) --width;
  return width;
}

// Words alone on a line above the table.
bool is_title(const CsvRow& row) {
  return row.cells[0].starts_with("# ") || (filled_width(row) == 1 && !parse_number(row.cells[0]));
}

Result<bool> is_header(const CsvRow& row) {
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
  if (numbers == 0 || (counting && words > 0 && numbers > 1)) return true;
  if (words == 0 && !(counting && numbers > 3)) return false;
  return invalid("line ", row.line, " could be a header or an example; set data.header to true or false");
}

Result<size_t> choose_label(const Columns& columns, const TableOptions& options) {
  if (!options.label.empty()) return columns.find(options.label).within("the label");
  for (const char* usual : {"label", "target", "class", "y"}) {
    if (!columns.named(usual).empty()) return columns.find(usual).within("the label");
  }
  return columns.count - 1;
}

Status choose_features(Columns& columns, const TableOptions& options) {
  for (const std::string& wanted : options.features) {
    const size_t column = RP_TRY(columns.find(wanted).within("data.features"));
    if (column == columns.label) return invalid("data.features: ", columns.describe(column), " is the label");
    columns.features.push_back(column);
  }
  if (!options.features.empty()) return {};
  // pandas and R write row numbers as a first column without a name.
  const bool numbered = !columns.names.empty() && columns.names[0].empty();
  for (size_t i = numbered ? 1 : 0; i < columns.count; ++i) {
    if (i != columns.label) columns.features.push_back(i);
  }
  if (columns.features.empty()) return invalid("a table needs a column of features besides the label");
  return {};
}

class TableBuilder {
 public:
  TableBuilder(Columns columns, char delimiter) : columns_(std::move(columns)), marks_(delimiter) {}

  Status add(const CsvRow& row) {
    if (row.cells.size() < columns_.count || filled_width(row) > columns_.count) {
      return invalid("line ", row.line, " has ", row.cells.size(), row.cells.size() == 1 ? " cell" : " cells",
                     ", but line ", columns_.first_line, " has ", columns_.count, " columns");
    }
    if (std::ssize(features_) + std::ssize(columns_.features) > kMaxElements) {
      return invalid("line ", row.line, ": the table has more numbers than the limit of ", kMaxElements);
    }
    for (const size_t column : columns_.features) {
      features_.push_back(static_cast<float>(RP_TRY(number_at(row, column))));
    }
    labels_.push_back(RP_TRY(number_at(row, columns_.label)));
    lines_.push_back(row.line);
    return {};
  }

  Result<Table> finish(const std::string& name) {
    if (labels_.empty()) return invalid("there is a header but no examples");
    RP_TRY(marks_.check());
    const int64_t rows = std::ssize(labels_);
    const bool whole = std::ranges::all_of(
        labels_, [](double label) { return label == std::floor(label) && std::fabs(label) < 0x1p53; });
    Table table{.examples = {.name = name, .lines = std::move(lines_)},
                .label_column = columns_.describe(columns_.label)};
    table.examples.data.push_back({Tensor::of({rows, std::ssize(columns_.features)}, features_)});
    table.examples.targets.push_back(
        {Tensor(Tensor::of({rows}, labels_).view(), whole ? DType::kInt64 : DType::kFloat32)});
    if (!columns_.names.empty()) {
      for (const size_t column : columns_.features) table.feature_names.push_back(columns_.names[column]);
    }
    return table;
  }

 private:
  Result<double> number_at(const CsvRow& row, size_t column) {
    const std::string_view cell = row.cells[column];
    const auto place = [&] { return text("line ", row.line, ", ", columns_.describe(column)); };
    if (cell.empty()) return invalid(place(), ": the cell is empty");
    const std::optional<double> number = parse_number(cell);
    if (!number) {
      const bool never_numeric = lines_.empty() && column != columns_.label;
      return invalid(place(), ": ", quote(cell), " is not a number",
                     never_numeric ? "; data.features can leave the column out" : "");
    }
    if (!std::isfinite(static_cast<float>(*number))) {
      return invalid(place(), ": ", quote(cell), " is not a finite float32");
    }
    marks_.see(cell, place);
    return *number;
  }

  Columns columns_;
  DecimalMarks marks_;
  std::vector<float> features_;
  std::vector<double> labels_;
  std::vector<int64_t> lines_;
};

Result<Table> parse_table(std::string encoded, const std::string& name, const TableOptions& options) {
  const std::string content = RP_TRY(decode_text(std::move(encoded)));
  const char delimiter = detect_delimiter(content);
  CsvRows rows(content, delimiter);
  CsvRow row;
  do {
    if (!RP_TRY(rows.next(row))) {
      return invalid("there is no table here: no line has cells cut by commas, semicolons or tabs");
    }
  } while (is_title(row));

  const bool header = options.header ? *options.header : RP_TRY(is_header(row));
  Columns columns{.first_line = row.line, .count = filled_width(row)};
  for (size_t i = 0; header && i < columns.count; ++i) columns.names.emplace_back(row.cells[i]);
  columns.label = RP_TRY(choose_label(columns, options));
  RP_TRY(choose_features(columns, options));

  TableBuilder builder(std::move(columns), delimiter);
  if (!header) RP_TRY(builder.add(row));
  while (RP_TRY(rows.next(row))) RP_TRY(builder.add(row));
  return builder.finish(name);
}

}  // namespace

Result<Table> read_csv(std::string content, const std::string& name, const TableOptions& options) {
  return parse_table(std::move(content), name, options).within(name);
}

}  // namespace redpoll
