// Tables as examples: one row each, with its labels among the columns.
#include <algorithm>
#include <deque>

#include "device/data/tables/table_labels.h"
#include "host/charset/text_encoding.h"
#include "host/readers/formats.h"
#include "host/readers/tables/csv_roles.h"

namespace redpoll {
namespace {

FeatureRules rules_for(const DataRequest& request) {
  const bool learns_nothing = request.is_private || request.for_prediction;
  return {.source = learns_nothing             ? RowSource::kOther
                    : request.may_choose_order ? RowSource::kJob
                                               : RowSource::kDevice,
          .date_order = request.options.date_order,
          .is_format_1 = request.options.is_format_1};
}

// An upper bound: each row takes a line, and a byte for each cell.
size_t max_rows(std::string_view content, size_t columns) {
  size_t lines = 1;
  for (size_t end = content.find('\n'); end != std::string_view::npos; end = content.find('\n', end + 1))
    ++lines;
  return std::min(lines, content.size() / columns + 1);
}

class CsvReader {
 public:
  CsvReader(const OpenTable& table, Roles roles, const DataRequest& request)
      : table_(table),
        roles_(std::move(roles)),
        request_(request),
        context_{.numbers = NumberReader(decimal_of(request), table.rows.delimiter(), request.is_private),
                 .locate = [this](size_t column) { return text("line ", row_.line, ", ", describe(column)); },
                 .is_private = request.is_private},
        labels_(roles_.labels, request.classes(), context_),
        cells_(table.columns.count) {}
  CsvReader(const CsvReader&) = delete;
  CsvReader& operator=(const CsvReader&) = delete;

  Result<LoadedData> read(const std::string& name, std::string_view content) {
    may_unquote_ = content.find(R"("")") != std::string_view::npos;
    if (request_.options.is_format_1) context_.numbers.refuse_amounts();
    RP_TRY(find_kinds());
    RP_TRY(check_nothing_is_chosen());
    FeatureReader features(roles_.features, request_.model, rules_for(request_), context_);
    features.reserve(max_rows(content, cells_.size()));
    for (CsvRows rows = table_.rows; RP_TRY(next(rows));) {
      if (RP_TRY(leaves_out(features))) continue;
      RP_TRY(features.add(cells_));
      RP_TRY(labels_.add(cells_));
      if (has_devices()) owners_.add(without_zero_fraction(text_at(*roles_.device)));
      lines_.push_back(row_.line);
    }
    if (lines_.empty() && left_out_ == 0) return invalid("there is a header but no examples");
    if (lines_.empty()) return invalid("every row has a missing cell, such as ", first_left_out_);
    RP_TRY(context_.numbers.check());
    return finish(name, RP_TRY(features.finish(kMaxDataBytes)));
  }

 private:
  static DecimalMark decimal_of(const DataRequest& request) {
    const bool is_stated = request.options.decimal != DecimalMark::kUnknown;
    return is_stated || !request.for_prediction ? request.options.decimal : request.known().decimal;
  }

  bool has_devices() const { return roles_.device && !request_.for_prediction; }
  std::string describe(size_t column) const { return table_.columns.describe(column); }
  std::string_view text_at(size_t column) const { return std::get<std::string_view>(cells_[column]); }

  Result<bool> next(CsvRows& rows) {
    if (!RP_TRY(rows.next(row_))) return false;
    RP_TRY(table_.columns.check_width(row_));
    unquoted_.clear();
    for (size_t column = 0; column < cells_.size(); ++column) {
      std::string_view cell = row_.cells[column];
      if (may_unquote_ && cell.find('"') != std::string_view::npos)
        cell = unquoted_.emplace_back(unescaped(cell));
      cells_[column] = cell;
    }
    return true;
  }

  struct CellCounts {
    int64_t numbers = 0;
    int64_t times = 0;
    int64_t texts = 0;
    TimeParser parser;
    std::string first_text;

    bool is_empty() const { return numbers + times + texts == 0; }
  };

  void count_cell(size_t column, CellCounts& counts) const {
    const std::string_view cell = text_at(column);
    if (is_missing(cell)) return;
    const bool is_number = context_.numbers.parse(cell) || is_infinite(cell);
    if (!is_number && !request_.options.is_format_1 && counts.parser.parse(cell)) {
      ++counts.times;
    } else if (is_number || (has_unclear_marks(cell) && !request_.options.is_format_1)) {
      ++counts.numbers;
    } else if (counts.texts++ == 0) {
      counts.first_text = context_.cell_at(column, cell);
    }
  }

  // Decides whether each undecided column holds numbers, times or categories: by the first rows, or by its
  // first value if it has only gaps there.
  Status find_kinds() {
    constexpr int64_t kSampledRows = 200;
    std::vector<CellCounts> all_counts(roles_.features.size());
    std::vector<size_t> open = roles_.undecided;
    bool knows_labels = false;
    int64_t seen = 0;
    for (CsvRows rows = table_.rows; (!open.empty() || !knows_labels) && RP_TRY(next(rows));) {
      for (const size_t index : open) count_cell(roles_.features[index].column, all_counts[index]);
      if (++seen >= kSampledRows)
        std::erase_if(open, [&](size_t index) { return !all_counts[index].is_empty(); });
      knows_labels = labels_.detect_kind(cells_);
    }
    for (const size_t index : roles_.undecided) {
      const CellCounts& counts = all_counts[index];
      FeatureSource& source = roles_.features[index];
      if (is_mostly_text(counts.texts, counts.numbers + counts.times)) {
        source.feature.kind = FeatureKind::kCategory;
        source.first_text = counts.first_text;
      } else if (counts.times > counts.numbers) {
        source.feature.kind = FeatureKind::kTime;
      }
    }
    return {};
  }

  // Only the job's own public data may give a column its categories.
  Status check_nothing_is_chosen() const {
    for (const FeatureSource& source : roles_.features) {
      if (source.feature.kind != FeatureKind::kCategory || !source.feature.categories.empty()) continue;
      if (request_.is_private) {
        return invalid(
            describe(source.column),
            " has categories, and a job with [privacy] takes none from its training data; list ",
            R"(them, as in data.categories = { city = ["Oslo", "Lima"] }, or give evaluation.data )",
            "that has them all");
      }
      if (request_.may_choose_order && !request_.for_prediction) continue;
      return invalid(
          source.first_text.empty() ? describe(source.column) : source.first_text,
          " is not a number, and the job's model has no categories for the column; give them in the "
          "job's data.categories");
    }
    return {};
  }

  // Whether the current row is left out for a missing cell.
  Result<bool> leaves_out(FeatureReader& features) {
    const MissingCells missing = request_.options.missing;
    const bool fills =
        missing == MissingCells::kFill || (missing == MissingCells::kSkip && request_.for_prediction);
    std::optional<size_t> gap = features.find_gap(cells_, !fills);
    if (gap && request_.for_prediction && fills) return context_.unfillable(*gap, cells_[*gap]);
    if (!gap) gap = labels_.find_gap(cells_);
    if (!gap && has_devices() && text_at(*roles_.device).empty()) gap = roles_.device;
    if (!gap) return false;
    if (missing != MissingCells::kError) {
      if (left_out_++ == 0) first_left_out_ = context_.locate(*gap);
      return true;
    }
    if (!is_gap(cells_[*gap])) return context_.unfillable(*gap, cells_[*gap]);
    return invalid(text_at(*gap).empty() ? context_.locate(*gap) + ": the cell is empty"
                                         : context_.cell_at(*gap, cells_[*gap]) + " is a missing value",
                   R"(; data.missing = "fill" fills gaps, and "skip" leaves such rows out)");
  }

  Result<LoadedData> finish(const std::string& name, FeatureReader::Finished inputs) {
    LabelReader::Finished labels = RP_TRY(labels_.finish(request_.model, !request_.options.is_format_1));
    LoadedData data{.format = DataFormat::kCsv,
                    .classes = std::move(labels.classes),
                    .features = std::move(inputs.features)};
    std::vector<std::string> described;
    for (const size_t column : roles_.labels) {
      data.label_columns.push_back(table_.columns.has_name(column) ? table_.columns.names[column]
                                                                   : text(column + 1));
      described.push_back(describe(column));
    }
    data.labels = join(described);
    data.filled_cells = inputs.filled;
    data.rows_left_out = left_out_;
    if (left_out_ > 0) {
      inputs.warnings.push_back(text(left_out_, " rows with ",
                                     request_.options.missing == MissingCells::kSkip
                                         ? "a missing cell"
                                         : "no label, no device or no id that the model knows",
                                     " were left out; the first is at ", first_left_out_));
    }
    for (const std::string& warning : inputs.warnings) data.warnings.push_back(text(name, ": ", warning));
    data.dataset = RP_TRY(dataset_in_memory({.name = name,
                                             .data = std::move(inputs.inputs),
                                             .targets = std::move(labels.targets),
                                             .lines = std::move(lines_)}));
    data.owners = std::move(owners_).finish();
    return data;
  }

  const OpenTable& table_;
  Roles roles_;
  const DataRequest& request_;
  CellContext context_;
  LabelReader labels_;

  bool may_unquote_ = false;  // some quote is doubled
  CsvRow row_;
  std::vector<Cell> cells_;           // of that row
  std::deque<std::string> unquoted_;  // those of them that are not as in the file

  OwnersBuilder owners_;
  std::vector<int64_t> lines_;
  int64_t left_out_ = 0;
  std::string first_left_out_;
};

Result<LoadedData> parse_table(std::string encoded, const std::string& name, const DataRequest& request) {
  const std::string content = RP_TRY(decode_text(std::move(encoded)));
  const OpenTable table = RP_TRY(open_table(content, request.options, request.known()));
  return CsvReader(table, RP_TRY(assign_roles(table.columns, request)), request).read(name, content);
}

}  // namespace

Result<LoadedData> read_csv(std::string content, const std::string& name, const DataRequest& request) {
  return parse_table(std::move(content), name, request).within(name);
}

}  // namespace redpoll
