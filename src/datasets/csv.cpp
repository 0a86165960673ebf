#include "datasets/csv.h"

#include <algorithm>
#include <cmath>

#include "data/cells.h"
#include "datasets/csv_roles.h"
#include "datasets/input_file.h"
#include "datasets/names.h"
#include "datasets/text_encoding.h"

namespace redpoll {
namespace {

constexpr float kUnknownCategory = -1;
constexpr const char* kMissingAdvice = R"(; data.missing = "skip" leaves such rows out)";

// How one column is read.
struct Reading {
  size_t column = 0;
  bool has_names = false;
  std::string first_name;  // and its place, if the cells alone showed that the column has names
  Names categories = Names();
};

class TableBuilder {
 public:
  TableBuilder(const OpenTable& table, Roles roles, const DataRequest& request)
      : columns_(table.columns),
        roles_(std::move(roles)),
        request_(request),
        numbers_(table.delimiter, request.options.decimal),
        classes_(request) {}

  // A column holds names if its first cell that is not missing is no number.
  Status find_kinds(CsvRows rows) {
    std::vector<Reading*> open;
    readings_.reserve(roles_.features.size());
    for (const auto& [column, is_category, feature] : roles_.features) {
      readings_.push_back({column, is_category.value_or(false), "", Names(feature.categories)});
      if (!is_category) open.push_back(&readings_.back());
    }
    label_ = {roles_.label, classes_.has_numbers()};
    if (!label_.has_names) open.push_back(&label_);
    for (CsvRow row; !open.empty() && RP_TRY(rows.next(row));) {
      RP_TRY(columns_.check_width(row));
      std::erase_if(open, [&](Reading* reading) { return settle_kind(*reading, row); });
    }
    for (const Reading& reading : readings_) {
      if (!reading.has_names || reading.categories.is_fixed()) continue;
      if (request_.is_private) {
        return invalid(
            columns_.describe(reading.column),
            " has categories, and a job with [privacy] takes none from its training data; list ",
            R"(them, as in data.categories = { city = ["Oslo", "Lima"] }, or give evaluation.data )",
            "that has them all");
      }
      if (request_.may_choose_order) continue;
      return invalid(
          reading.first_name.empty() ? columns_.describe(reading.column) : reading.first_name,
          " is not a number, and the job's model has no categories for the column; give them in the "
          "job's data.categories");
    }
    return {};
  }

  Status add(const CsvRow& row) {
    RP_TRY(columns_.check_width(row));
    if (request_.options.missing == "skip" && has_gap(row)) {
      ++skipped_;
      return {};
    }
    for (Reading& reading : readings_)
      cells_.push_back(reading.has_names ? RP_TRY(category_at(row, reading))
                                         : RP_TRY(feature_at(row, reading)));
    labels_.push_back(RP_TRY(label_at(row)));
    if (roles_.device) owners_.push_back(*devices_.number_of(RP_TRY(name_at(row, {*roles_.device}))));
    lines_.push_back(row.line);
    return {};
  }

  Result<LoadedData> finish(const std::string& name) {
    if (labels_.empty())
      return invalid(skipped_ > 0 ? "every row has a missing cell" : "there is a header but no examples");
    RP_TRY(numbers_.check());
    LoadedData data{.format = "csv", .labels = columns_.describe(roles_.label)};
    Examples examples{.name = name, .lines = std::move(lines_)};
    examples.data.push_back({RP_TRY(spread_features(data.features))});
    examples.targets.push_back({final_labels(data.classes)});
    data.dataset = RP_TRY(dataset_in_memory(std::move(examples)));
    data.owners = owners_from(std::move(devices_), std::move(owners_));
    if (skipped_ > 0)
      data.warnings.push_back(text(name, ": ", skipped_, " rows with a missing cell were left out"));
    if (unknown_ > 0) {
      data.warnings.push_back(text(name, ": ", unknown_,
                                   " cells are none of their column's categories, and count as none; ",
                                   "the first is ", first_unknown_));
    }
    return data;
  }

 private:
  std::string place_of(const CsvRow& row, size_t column) const {
    return text("line ", row.line, ", ", columns_.describe(column));
  }

  std::string quoted(std::string_view cell) const { return request_.is_private ? "the cell" : quote(cell); }

  std::string cell_of(const CsvRow& row, size_t column) const {
    return text(place_of(row, column), ": ", quoted(row.cells[column]));
  }

  bool settle_kind(Reading& reading, const CsvRow& row) {
    const std::string_view cell = row.cells[reading.column];
    if (&reading == &label_ && classes_.knows(cell)) return reading.has_names = true;
    if (is_missing(cell)) return false;
    // "1,234.5" is a number that cannot be read, and must not pass for a name.
    reading.has_names =
        !numbers_.parse(cell) && cell.find_first_not_of("0123456789+-., ") != std::string_view::npos;
    if (reading.has_names) reading.first_name = cell_of(row, reading.column);
    return true;
  }

  bool has_gap(const CsvRow& row) const {
    const auto lacks = [&](const Reading& reading) {
      return reading.has_names ? row.cells[reading.column].empty() : is_missing(row.cells[reading.column]);
    };
    return lacks(label_) || std::ranges::any_of(readings_, lacks) ||
           (roles_.device && row.cells[*roles_.device].empty());
  }

  const char* advice_on(const Reading& reading) const {
    if (&reading == &label_) return "; if the labels are names, list them in data.classes";
    return "; data.categories takes the column as categories, and data.features can leave it out";
  }

  Result<double> number_at(const CsvRow& row, const Reading& reading) {
    const std::string_view cell = row.cells[reading.column];
    const std::optional<double> number = numbers_.parse(cell);
    if (number && std::isfinite(static_cast<float>(*number))) {
      numbers_.see(cell, [&] { return place_of(row, reading.column); });
      return *number;
    }
    if (cell.empty()) return invalid(place_of(row, reading.column), ": the cell is empty", kMissingAdvice);
    const bool has_marks = cell.find_first_not_of("0123456789+-.,") == std::string_view::npos;
    return invalid(cell_of(row, reading.column), number ? " is not a finite float32" : " is not a number",
                   is_missing(cell) ? kMissingAdvice
                   : number         ? ""
                   : has_marks      ? R"(; if it is in thousands, set data.decimal to "point" or "comma")"
                                    : advice_on(reading));
  }

  Result<std::string> name_at(const CsvRow& row, const Reading& reading) const {
    const std::string_view cell = row.cells[reading.column];
    if (cell.empty()) return invalid(place_of(row, reading.column), ": the cell is empty", kMissingAdvice);
    if (!reading.first_name.empty() && !is_missing(cell) && numbers_.parse(cell)) {
      return invalid(reading.first_name, " is not a number, but ", quoted(cell), " on line ", row.line, " is",
                     advice_on(reading));
    }
    return unescaped(without_zero_fraction(cell));
  }

  Result<float> feature_at(const CsvRow& row, const Reading& reading) {
    return static_cast<float>(RP_TRY(number_at(row, reading)));
  }

  Result<float> category_at(const CsvRow& row, Reading& reading) {
    const std::optional<int32_t> number = reading.categories.number_of(RP_TRY(name_at(row, reading)));
    if (!reading.categories.is_fixed() && reading.categories.list().size() > kMaxCategories) {
      return invalid(place_of(row, reading.column), ": the column has more than the limit of ",
                     kMaxCategories,
                     " categories; leave it out with data.features, or name it in data.device_column");
    }
    if (!number && unknown_++ == 0) first_unknown_ = cell_of(row, reading.column);
    return number ? static_cast<float>(*number) : kUnknownCategory;
  }

  Result<double> label_at(const CsvRow& row) {
    if (!label_.has_names) return number_at(row, label_);
    const Result<int64_t> label = classes_.label_of(RP_TRY(name_at(row, label_)));
    if (!label.ok()) return label.error().within(place_of(row, label_.column));
    return static_cast<double>(*label);
  }

  // Each category becomes an input of its own.
  Result<Tensor> spread_features(std::vector<Feature>& features) {
    std::vector<std::vector<int32_t>> places;
    int64_t width = 0;
    for (size_t i = 0; i < readings_.size(); ++i) {
      places.push_back(readings_[i].categories.sort());
      features.push_back({roles_.features[i].feature.name,
                          places.back().empty() ? FeatureKind::kNumber : FeatureKind::kCategory,
                          readings_[i].categories.list()});
      width += std::max<int64_t>(1, std::ssize(places.back()));
    }
    const int64_t rows = std::ssize(labels_);
    if (static_cast<uint64_t>(rows * width) * sizeof(float) > kMaxDataBytes)
      return invalid(rows, " rows of ", width, " inputs are more than the limit of ", kMaxDataBytes,
                     " bytes");
    Tensor inputs(DType::kFloat32, {rows, width});
    float* out = inputs.as<float>().data();
    for (const float* cell = cells_.data(); cell != cells_.data() + cells_.size();) {
      for (const std::vector<int32_t>& place : places) {
        const float value = *cell++;
        if (place.empty()) {
          *out++ = value;
          continue;
        }
        if (value != kUnknownCategory) out[place[static_cast<size_t>(value)]] = 1;
        out += place.size();
      }
    }
    return inputs;
  }

  Tensor final_labels(std::vector<std::string>& classes) {
    const bool whole = std::ranges::all_of(
        labels_, [](double label) { return label == std::floor(label) && std::fabs(label) < 0x1p53; });
    const Shape shape{std::ssize(labels_)};
    Tensor labels({DType::kFloat64, shape, labels_.data()}, whole ? DType::kInt64 : DType::kFloat32);
    if (label_.has_names) classes = classes_.finish(labels.as<int64_t>());
    return labels;
  }

  const Columns& columns_;
  Roles roles_;
  const DataRequest& request_;
  NumberReader numbers_;
  ClassNames classes_;
  Names devices_;
  std::vector<Reading> readings_;  // of the features
  Reading label_;

  std::vector<float> cells_;  // row by row; of a category, its number
  std::vector<double> labels_;
  std::vector<int32_t> owners_;
  std::vector<int64_t> lines_;
  int64_t skipped_ = 0;
  int64_t unknown_ = 0;
  std::string first_unknown_;
};

Result<LoadedData> parse_table(std::string encoded, const std::string& name, const DataRequest& request) {
  const std::string content = RP_TRY(decode_text(std::move(encoded)));
  OpenTable table = RP_TRY(open_table(content, request.options,
                                      request.model != nullptr ? request.model->data : DataDescription()));
  TableBuilder builder(table, RP_TRY(assign_roles(table.columns, request)), request);
  RP_TRY(builder.find_kinds(table.rows));
  for (CsvRow row; RP_TRY(table.rows.next(row));) RP_TRY(builder.add(row));
  return builder.finish(name);
}

}  // namespace

Result<LoadedData> read_csv(std::string content, const std::string& name, const DataRequest& request) {
  return parse_table(std::move(content), name, request).within(name);
}

}  // namespace redpoll
