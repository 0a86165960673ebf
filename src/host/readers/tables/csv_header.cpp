// `open_table`: telling a table's titles, its header and its first example apart.
#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <span>

#include "device/data/tables/cells.h"
#include "device/data/tables/unicode.h"
#include "host/readers/tables/csv_columns.h"
#include "host/readers/tables/csv_sample.h"

namespace redpoll {
namespace {

using SampledRows = std::span<const CsvRow>;
using NameSet = std::set<std::string, std::less<>>;

// A row of texts is a header if an example would have texts so new to their columns less often than this. The
// header of four examples with two columns of two values each is within it.
constexpr double kRareChance = 0.07;

bool is_text_cell(std::string_view cell) { return kind_of_cell(cell) == CellKind::kText; }

// What the job and the model call columns, and the texts that they expect in them. All are folded.
struct Vocabulary {
  NameSet names;
  NameSet values;
  std::vector<std::string> feature_names;

  Vocabulary(const DataOptions& options, const DataDescription& known) {
    const auto add = [](NameSet& to, std::span<const std::string> texts) {
      for (const std::string& one : texts) to.insert(folded(one));
    };
    for (const auto* list : {&options.labels, &options.features, &options.exclude, &known.labels})
      add(names, *list);
    names.insert(folded(options.device_column));
    add(values, options.classes);
    add(values, known.classes);
    for (const auto& [name, categories] : listed_columns(options.categories)) {
      names.insert(folded(name));
      add(values, categories);
    }
    for (const auto& [name, range] : listed_columns(options.times)) names.insert(folded(name));
    for (const Feature& feature : known.features) {
      names.insert(feature_names.emplace_back(folded(feature.name)));
      add(values, feature.categories);
    }
  }

  // Whether the row names every feature, even if the names are numbers, as pandas' are.
  bool has_all_features(const CsvRow& row) const {
    NameSet cells;
    for (const std::string_view cell : row.cells) cells.insert(folded(unescaped(cell)));
    return !feature_names.empty() && std::ranges::all_of(feature_names, [&](const std::string& name) {
      return !name.empty() && cells.contains(name);
    });
  }
};

// The cells of one column below a row, without gaps.
std::vector<std::string_view> cells_below(SampledRows below, size_t column) {
  std::vector<std::string_view> cells;
  for (const CsvRow& row : below) {
    if (column < row.cells.size() && !is_missing(row.cells[column])) cells.push_back(row.cells[column]);
  }
  return cells;
}

CellKind commonest_kind(std::span<const std::string_view> cells) {
  constexpr size_t kMaxCellsExamined = 50;
  std::map<CellKind, int> counts = {{CellKind::kGap, 0}};
  for (const std::string_view cell : cells.first(std::min(cells.size(), kMaxCellsExamined)))
    ++counts[kind_of_cell(cell)];
  return std::ranges::max_element(counts, {}, [](const auto& count) { return count.second; })->first;
}

// How likely a further cell is to be unlike all of these: Good and Turing's estimate, from those seen once.
double chance_of_new_value(std::span<const std::string_view> cells) {
  std::map<std::string, int> counts;
  for (const std::string_view cell : cells) ++counts[normalised(cell)];
  const auto singles = std::ranges::count(counts, 1, [](const auto& count) { return count.second; });
  return static_cast<double>(singles + 1) / static_cast<double>(cells.size() + 1);
}

// Whether a whole number is unusual in its column: among texts or fractions, or outside a range that
// many rows show.
bool is_odd_number(double number, std::span<const std::string_view> cells) {
  constexpr size_t kRowsForARange = 10;
  std::vector<double> numbers;
  size_t whole = 0;
  for (const std::string_view cell : cells) {
    if (const std::optional<double> one = parse_number(cell)) numbers.push_back(*one);
    if (cell.find_first_not_of("+-0123456789") == std::string_view::npos) ++whole;
  }
  if (10 * whole < cells.size()) return true;
  if (numbers.size() < kRowsForARange || std::ranges::is_sorted(numbers)) return false;
  const auto [least, greatest] = std::ranges::minmax(numbers);
  return number < least || number > greatest;
}

// Whole numbers that rise in equal steps, as the names 0, 1, 2 and 2019, 2020, 2021 do.
struct Progression {
  int64_t first = 0;
  uint64_t step = 1;
};

std::optional<Progression> progression_in(const CsvRow& row) {
  std::optional<Progression> found;
  int64_t last = 0;
  for (size_t count = 0; const std::string_view cell : row.cells) {
    if (!parse_number(cell)) continue;
    const std::optional<int64_t> number = parse_integer(cell);
    if (!number || cell.find_first_not_of("0123456789") != std::string_view::npos) return std::nullopt;
    const auto step = static_cast<uint64_t>(*number - last);
    if (count == 0) found = {*number};
    if (count == 1) found->step = step;
    if (count++ > 0 && (*number <= last || step != found->step)) return std::nullopt;
    last = *number;
  }
  return found;
}

// Counts of a row's cells, by how each compares with the column below it.
struct Evidence {
  size_t known_names = 0;  // that the job or the model has for a column
  size_t misfits = 0;   // a text above numbers or times, a time above numbers, or a usual name for the label
  size_t familiar = 0;  // a text that recurs below, or a known category or class
  size_t known_values = 0;  // those that are a known category or class
  size_t unfamiliar = 0;    // any other text
  size_t novel = 0;         // such a text, though most texts of its column recur
  double novel_chance = 1;  // that an example has all the row's texts that do not recur
  size_t values = 0;        // numbers, and times above times
  size_t odd_numbers = 0;   // see `is_odd_number`
};

Evidence evidence_in(const CsvRow& row, SampledRows below, const Vocabulary& vocabulary) {
  Evidence evidence;
  // Files that were joined repeat their header.
  const auto repeats = std::ranges::count(below, row.cells, &CsvRow::cells);
  const bool is_progression = progression_in(row).has_value();
  for (size_t column = 0; column < row.cells.size(); ++column) {
    const std::string_view cell = row.cells[column];
    const CellKind kind = kind_of_cell(cell);
    if (kind == CellKind::kGap) continue;
    if (kind == CellKind::kNumber) {
      ++evidence.values;
      const std::optional<double> number = parse_number(cell);
      if (is_progression && number && is_odd_number(*number, cells_below(below, column)))
        ++evidence.odd_numbers;
      continue;
    }
    const std::vector<std::string_view> cells = cells_below(below, column);
    const CellKind kind_below = commonest_kind(cells);
    const bool is_misfit =
        kind_below != kind && (kind_below == CellKind::kNumber || kind_below == CellKind::kTime);
    const std::string folded_cell = folded(unescaped(cell));
    if (kind == CellKind::kTime && !is_misfit) {
      ++evidence.values;
    } else if (std::ranges::count(cells, folded(cell), folded) > (is_misfit ? repeats : 0) ||
               (!is_misfit && vocabulary.values.contains(folded_cell))) {
      ++evidence.familiar;
      if (vocabulary.values.contains(folded_cell)) ++evidence.known_values;
    } else if (vocabulary.names.contains(folded_cell)) {
      ++evidence.known_names;
    } else if (is_misfit || std::ranges::count(kUsualLabels, folded_cell) > 0) {
      ++evidence.misfits;
    } else {
      const double chance = chance_of_new_value(cells);
      ++evidence.unfamiliar;
      evidence.novel_chance *= chance;
      if (chance < 0.5) ++evidence.novel;
    }
  }
  return evidence;
}

// These give nothing if the row could be either.
std::optional<bool> text_row_is_header(const Evidence& evidence) {
  if (evidence.misfits > 0) return true;
  const bool is_rare = evidence.novel_chance < kRareChance;
  if (evidence.familiar == 0) return is_rare ? std::optional(true) : std::nullopt;
  // A name may also be one of its column's values, as "spam" is, so one such text beside others proves
  // nothing, unless the model knows it as a value.
  const bool may_be_name = evidence.familiar == 1 && evidence.known_values == 0 && evidence.unfamiliar > 0;
  if (!may_be_name && (!is_rare || evidence.familiar >= 3 * evidence.novel)) return false;
  const bool is_very_rare = evidence.novel_chance < kRareChance * kRareChance;
  return is_very_rare && evidence.novel > evidence.familiar ? std::optional(true) : std::nullopt;
}

std::optional<bool> number_row_is_header(const CsvRow& row, SampledRows below, const Evidence& evidence) {
  const std::optional<Progression> progression = progression_in(row);
  if (!progression) return evidence.misfits > 0 ? std::nullopt : std::optional(false);
  const bool counts = progression->step == 1 && progression->first <= 1;
  const bool has_only_numbers = evidence.values == row.filled_width();
  const bool is_pandas = counts && progression->first == 0;
  // pandas leaves the name of its index empty.
  const std::vector<std::string_view> index = cells_below(below, 0);
  const bool has_index = row.cells[0].empty() && !index.empty() && index.size() == below.size() &&
                         chance_of_new_value(index) == 1;
  if (is_pandas && has_index && evidence.familiar == 0) return true;
  if (evidence.misfits > 0) return evidence.values > 1 || is_pandas ? std::optional(true) : std::nullopt;
  if (evidence.familiar > 0) return false;
  const bool is_odd = evidence.values > 2 && evidence.odd_numbers > 1;
  const bool has_rare_texts = evidence.novel_chance < kRareChance;
  if (is_pandas && (is_odd || (has_rare_texts && evidence.odd_numbers > 0))) return true;
  const bool could_be_names = is_odd || (is_pandas && (has_only_numbers || has_index)) ||
                              (counts && evidence.values > 3) || (has_rare_texts && evidence.values > 1);
  return could_be_names ? std::nullopt : std::optional(false);
}

Result<bool> is_header(const CsvRow& row, SampledRows below, const Vocabulary& vocabulary) {
  const Evidence evidence = evidence_in(row, below, vocabulary);
  if (evidence.known_names > 0 || (evidence.familiar == 0 && vocabulary.has_all_features(row))) return true;
  if (std::ranges::all_of(row.cells, is_missing)) return false;
  if (below.empty() && evidence.values + evidence.familiar == 0) return true;
  const std::optional<bool> verdict =
      evidence.values == 0 ? text_row_is_header(evidence) : number_row_is_header(row, below, evidence);
  if (verdict) return *verdict;
  return invalid("line ", row.line, " could be a header or an example; set data.header to true or false");
}

bool is_comment(const CsvRow& row, char delimiter) {
  if (delimiter == kSpacesDelimiter) return row.cells[0] == "#";
  return row.cells[0].starts_with("# ") && !row.cells[0].starts_with("# of ");
}

// numpy writes its header as a comment, on the last line above the examples.
std::optional<CsvRow> commented_header(const TableSample& sample, CsvRow row, SampledRows below,
                                       const Vocabulary& vocabulary) {
  const char delimiter = sample.start.delimiter();
  if (delimiter == kSpacesDelimiter) {
    row.cells.erase(row.cells.begin());
  } else {
    row.cells[0].remove_prefix(row.cells[0].find_first_not_of(' ', 1));
  }
  if (below.empty() || is_comment(below[0], delimiter) || row.filled_width() != sample.width)
    return std::nullopt;
  if (!std::ranges::all_of(row.cells, is_text_cell)) return std::nullopt;
  const Result<bool> is_above_header = is_header(below[0], below.subspan(1), vocabulary);
  if (!is_above_header.ok() || *is_above_header) return std::nullopt;
  // A remark may happen to have a text for each column.
  const bool model_has_names = !vocabulary.feature_names.empty() && !vocabulary.feature_names[0].empty();
  if (model_has_names && evidence_in(row, below, vocabulary).known_names == 0) return std::nullopt;
  return row;
}

// R's write.table puts no name above the rows' own names, which all differ.
bool lacks_name_of_index(const TableSample& sample, const CsvRow& row, SampledRows below) {
  if (row.cells.size() + 1 != sample.width || below.size() < 2 ||
      std::ranges::none_of(row.cells, is_text_cell))
    return false;
  if (std::ranges::none_of(below, [&](const CsvRow& one) { return one.filled_width() == sample.width; }))
    return false;
  const std::vector<std::string_view> index = cells_below(below, 0);
  if (index.size() != below.size() || chance_of_new_value(index) < 1) return false;
  if (std::ranges::none_of(index, [](std::string_view cell) { return parse_number(cell).has_value(); }))
    return true;
  // Other numbers might be the whole parts of a column with decimal commas.
  const bool must_count = sample.start.delimiter() == ',';
  for (int64_t expected = index[0] == "0" ? 0 : 1; const std::string_view cell : index) {
    const std::optional<int64_t> number = parse_integer(cell);
    if (!number || (must_count && *number != expected++)) return false;
  }
  return true;
}

// Texts above the table that fill another number of cells than its rows do, and are not an example with gaps.
bool is_title(const CsvRow& row, SampledRows below, size_t table_width, const Vocabulary& vocabulary) {
  const size_t width = row.filled_width();
  const auto is_value = [](std::string_view cell) { return is_missing(cell) || parse_number(cell); };
  if (width == table_width || table_width == 1 || std::ranges::all_of(row.cells, is_value)) return false;
  if (row.cells.size() == 1) return table_width > 2 || !vocabulary.names.contains(folded(row.cells[0]));
  const auto first_full = std::ranges::find(below, table_width, &CsvRow::filled_width);
  if (first_full == below.end()) return false;
  const Result<bool> is_above_header = is_header(*first_full, {first_full + 1, below.end()}, vocabulary);
  if (is_above_header.ok() && *is_above_header) return true;
  const Evidence evidence = evidence_in(row, below, vocabulary);
  const bool fits_columns = evidence.misfits == 0 && evidence.values + evidence.familiar > 0;
  return !fits_columns && evidence.known_names == 0 && (width == 1 || width + 1 < table_width);
}

std::vector<std::string> names_in(const CsvRow& row) {
  std::vector<std::string> names;
  for (size_t i = 0; i < std::max<size_t>(row.filled_width(), 1); ++i)
    names.push_back(normalised(unescaped(row.cells[i])));
  return names;
}

struct TableTop {
  size_t titles = 0;               // rows to pass over
  std::vector<std::string> names;  // in the row after them; empty if that is an example
};

Result<TableTop> find_table_top(const TableSample& sample, const DataOptions& options,
                                const DataDescription& known) {
  const Vocabulary vocabulary(options, known);
  size_t table_width = 1;  // without the empty columns that spreadsheets leave at the right
  for (const CsvRow& row : sample.rows) {
    if (row.cells.size() == sample.width) table_width = std::max(table_width, row.filled_width());
  }
  const bool may_have_header = options.header.value_or(true);
  for (size_t titles = 0; titles < sample.rows.size(); ++titles) {
    const CsvRow& row = sample.rows[titles];
    const SampledRows below = SampledRows(sample.rows).subspan(titles + 1);
    if (is_comment(row, sample.start.delimiter())) {
      const std::optional<CsvRow> header =
          may_have_header ? commented_header(sample, row, below, vocabulary) : std::nullopt;
      if (header) return TableTop{titles, names_in(*header)};
      continue;
    }
    if (is_title(row, below, table_width, vocabulary)) continue;
    if (may_have_header && lacks_name_of_index(sample, row, below)) {
      TableTop top{titles, names_in(row)};
      top.names.insert(top.names.begin(), "");
      return top;
    }
    const bool has_header = options.header ? *options.header : RP_TRY(is_header(row, below, vocabulary));
    return TableTop{titles, has_header ? names_in(row) : std::vector<std::string>()};
  }
  return TableTop{sample.rows.size()};
}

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
  return OpenTable{{first.line, count, std::move(top.names)}, has_header ? after_first : rows};
}

}  // namespace redpoll
