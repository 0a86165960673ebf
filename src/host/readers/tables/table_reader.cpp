#include "host/readers/tables/table_reader.h"

#include <algorithm>

#include "device/data/tables/table_labels.h"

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

class TableReader {
 public:
  TableReader(RowCursor& rows, const Columns& columns, Roles roles, const DataRequest& request)
      : rows_(rows),
        columns_(columns),
        roles_(std::move(roles)),
        request_(request),
        context_{.numbers = NumberReader(decimal_of(request), rows.delimiter(), request.is_private),
                 .locate = [this](size_t column) { return text(rows_.locate(), ", ", describe(column)); },
                 .is_private = request.is_private},
        labels_(roles_.labels, request.classes(), context_),
        cells_(columns.count) {}
  TableReader(const TableReader&) = delete;
  TableReader& operator=(const TableReader&) = delete;

  Result<TableExamples> read(const std::string& name) {
    if (request_.options.is_format_1) context_.numbers.refuse_amounts();
    RP_TRY(find_kinds());
    RP_TRY(check_nothing_is_chosen());
    FeatureReader features(roles_.features, request_.model, rules_for(request_), context_);
    features.reserve(rows_.max_rows());
    for (rows_.rewind(); RP_TRY(rows_.next(cells_));) {
      const bool is_left_out = RP_TRY(leaves_out(features));
      count_row(is_left_out);
      if (is_left_out) continue;
      RP_TRY(features.add(cells_));
      RP_TRY(labels_.add(cells_));
      if (has_devices()) RP_TRY(add_owner(*roles_.device));
      lines_.push_back(rows_.position());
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
  std::string describe(size_t column) const { return columns_.describe(column); }

  // Nothing is listed until a row is left out.
  void count_row(bool is_left_out) {
    if (is_left_out && !stored_) stored_ = {std::ssize(lines_), first_rows(std::ssize(lines_))};
    if (!stored_) return;
    if (!is_left_out) stored_->of_example.push_back(stored_->count);
    ++stored_->count;
  }

  // A text such as "NA" may be the name of a device.
  bool is_empty(size_t column) const {
    const auto* string = std::get_if<std::string_view>(&cells_[column]);
    return string != nullptr ? string->empty() : is_gap(cells_[column]);
  }

  Status add_owner(size_t column) {
    const auto knows = [](std::string_view /*name*/) { return true; };
    owners_.add(RP_TRY(name_in(column, cells_[column], context_, knows, name_buffer_)));
    return {};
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
    if (is_gap(cells_[column])) return;
    if (!std::holds_alternative<std::string_view>(cells_[column])) {
      ++(std::holds_alternative<Instant>(cells_[column]) ? counts.times : counts.numbers);
      return;
    }
    const auto cell = std::get<std::string_view>(cells_[column]);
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
    for (rows_.rewind(); (!open.empty() || !knows_labels) && RP_TRY(rows_.next(cells_));) {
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
    if (!gap && has_devices() && is_empty(*roles_.device)) gap = roles_.device;
    if (!gap) return false;
    if (missing != MissingCells::kError) {
      if (left_out_++ == 0) first_left_out_ = context_.locate(*gap);
      return true;
    }
    if (!is_gap(cells_[*gap])) return context_.unfillable(*gap, cells_[*gap]);
    return invalid(is_empty(*gap) ? context_.locate(*gap) + ": the cell is empty"
                                  : context_.cell_at(*gap, cells_[*gap]) + " is a missing value",
                   R"(; data.missing = "fill" fills gaps, and "skip" leaves such rows out)");
  }

  Result<TableExamples> finish(const std::string& name, FeatureReader::Finished inputs) {
    LabelReader::Finished labels = RP_TRY(labels_.finish(request_.model, !request_.options.is_format_1));
    LoadedData data{.classes = std::move(labels.classes), .features = std::move(inputs.features)};
    std::vector<std::string> described;
    for (const size_t column : roles_.labels) {
      data.label_columns.push_back(columns_.has_name(column) ? columns_.names[column] : text(column + 1));
      described.push_back(describe(column));
    }
    data.labels = join(described);
    data.filled_cells = inputs.filled;
    data.rows_left_out = left_out_;
    data.stored_rows = std::move(stored_);
    if (left_out_ > 0) {
      inputs.warnings.push_back(text(left_out_, " rows with ",
                                     request_.options.missing == MissingCells::kSkip
                                         ? "a missing cell"
                                         : "no label, no device or no id that the model knows",
                                     " were left out; the first is at ", first_left_out_));
    }
    for (const std::string& warning : inputs.warnings) data.warnings.push_back(text(name, ": ", warning));
    data.owners = std::move(owners_).finish();
    return TableExamples{std::move(data),
                         {.name = name,
                          .data = std::move(inputs.inputs),
                          .targets = std::move(labels.targets),
                          .lines = std::move(lines_)}};
  }

  RowCursor& rows_;
  const Columns& columns_;
  Roles roles_;
  const DataRequest& request_;
  CellContext context_;
  LabelReader labels_;

  std::vector<Cell> cells_;  // of the current row
  std::string name_buffer_;

  OwnersBuilder owners_;
  std::vector<int64_t> lines_;
  std::optional<StoredRows> stored_;
  int64_t left_out_ = 0;
  std::string first_left_out_;
};

}  // namespace

Result<TableExamples> read_examples(RowCursor& rows, const Columns& columns, Roles roles,
                                    const std::string& name, const DataRequest& request) {
  return TableReader(rows, columns, std::move(roles), request).read(name);
}

}  // namespace redpoll
