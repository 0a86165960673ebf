#include "device/data/tables/table_features.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/utf8.h"
#include "device/data/gap_marks.h"
#include "device/data/scaling.h"

namespace redpoll {
namespace {

constexpr double kGap = std::numeric_limits<double>::quiet_NaN();
constexpr double kSecondsInDay = 24 * 3600;

bool loses_digits(double number) {
  return std::abs(number) > kLargeNumber && static_cast<float>(number) != number;
}

// The reason, if a column looks like ids or free text. As categories, each would be an input that is hardly
// ever set.
std::optional<std::string> why_not_categories(std::span<const std::string> names, int64_t cells) {
  constexpr int64_t kAlwaysPlausible = 50;
  constexpr int64_t kSpacesInSentence = 3;
  const int64_t count = std::ssize(names);
  if (count <= kAlwaysPlausible) return std::nullopt;
  int64_t spaces = 0;
  for (const std::string& name : names) spaces += std::ranges::count(name, ' ');
  if (spaces < kSpacesInSentence * count && 2 * count <= cells) return std::nullopt;
  return text(count, " different values in ", cells, " cells, so it holds ",
              spaces >= count ? "free text" : "ids or free text");
}

}  // namespace

void give_usual_time_scale(Feature& feature, bool is_time_of_day) {
  constexpr double kStartOf2020 = 18'262 * kSecondsInDay;
  feature.origin = is_time_of_day ? kSecondsInDay / 2 : kStartOf2020;
  feature.unit = is_time_of_day ? kSecondsInDay / 4 : 3652.5 * kSecondsInDay;
}

FeatureReader::FeatureReader(std::vector<FeatureSource> sources, const Model* model, FeatureRules rules,
                             CellContext& context)
    : model_(model), rules_(rules), context_(context) {
  const std::vector<BatchInput> inputs = data_inputs_of(model);
  for (FeatureSource& source : sources) {
    const DType dtype = inputs.empty() ? DType::kFloat32 : inputs[source.feature.input].input->spec.dtype;
    // Ids for an embedding may differ in nothing but their case.
    Names categories(source.feature.categories, is_floating(dtype) && !rules.is_format_1);
    if (!is_floating(dtype)) integer_columns_.push_back(columns_.size());
    columns_.push_back(
        {std::move(source), is_floating(dtype) ? DType::kFloat32 : dtype, std::move(categories)});
  }
}

bool FeatureReader::is_gap_in(ColumnState& column, const Cell& cell) const {
  if (column.feature.kind != FeatureKind::kCategory) return is_gap(cell);
  if (!is_gap_among_names(cell)) return false;
  const auto* string = std::get_if<std::string_view>(&cell);
  if (string == nullptr || string->empty()) return true;
  return column.categories.is_fixed() ? !column.categories.number_of(*string) : !rules_.is_format_1;
}

std::optional<size_t> FeatureReader::find_gap(std::span<const Cell> row, bool with_fillable) {
  for (size_t i = 0; with_fillable && i < columns_.size(); ++i) {
    if (is_gap_in(columns_[i], row[columns_[i].column])) return columns_[i].column;
  }
  for (const size_t index : integer_columns_) {
    ColumnState& column = columns_[index];
    const Cell& cell = row[column.column];
    if (is_gap_in(column, cell)) return column.column;
    if (!column.categories.is_fixed()) continue;
    const auto knows = [&](std::string_view name) { return column.categories.number_of(name).has_value(); };
    const Result<std::string_view> name = name_in(column.column, cell, context_, knows, name_buffer_);
    if (name.ok() && !knows(*name)) return column.column;
  }
  return std::nullopt;
}

Status FeatureReader::check_new_category(ColumnState& column, const Cell& cell) const {
  const std::string& name = column.categories.list().back();
  RP_TRY(check_utf8(name, "a category").within(context_.locate(column.column)));
  const bool is_one_hot = column.dtype == DType::kFloat32;
  const size_t limit = is_one_hot ? kMaxCategories : kMaxClasses;
  if (column.categories.list().size() > limit) {
    return invalid(context_.locate(column.column), ": the column has more than the limit of ", limit,
                   " categories, so it may hold ids or free text; leave it out with data.exclude, or name it "
                   "in data.device_column");
  }
  // Ids for an embedding may be of any form.
  if (column.first_text.empty() || !is_one_hot || is_missing(name)) return {};
  if (!context_.numbers.parse(name) && (rules_.is_format_1 || !TimeParser().parse(name))) return {};
  if (column.non_text++ == 0) column.first_non_text = context_.cell_at(column.column, cell);
  return {};
}

Result<double> FeatureReader::category_of(ColumnState& column, const Cell& cell) {
  Names& categories = column.categories;
  const auto knows = [&](std::string_view name) { return categories.number_of(name).has_value(); };
  const size_t before = categories.list().size();
  const std::string_view spelt = RP_TRY(name_in(column.column, cell, context_, knows, name_buffer_));
  const std::optional<int32_t> number = categories.number_of(spelt);
  if (categories.list().size() > before) RP_TRY(check_new_category(column, cell));
  if (number) return *number;
  const auto is_number = [](const std::string& name) { return parse_number(name).has_value(); };
  // As in training, the label 1 means the second class if the classes are names.
  const bool is_label =
      &column == &columns_.back() && model_ != nullptr && model_->metadata.contains(kCountsClassesKey);
  if (is_label && std::ranges::none_of(categories.list(), is_number)) {
    const double index = parse_number(spelt).value_or(kGap);
    return index >= 0 && index < static_cast<double>(before) && index == std::floor(index) ? index : kGap;
  }
  if (!std::holds_alternative<std::string_view>(cell) && std::ranges::none_of(categories.list(), is_number)) {
    return invalid(context_.cell_at(column.column, cell),
                   " is not a text, as the column's categories are: ", some_of(categories.list()));
  }
  if (unknown_++ == 0) first_unknown_ = context_.cell_at(column.column, cell);
  return kGap;
}

Status FeatureReader::add(std::span<const Cell> row) {
  for (ColumnState& column : columns_) {
    const Cell& cell = row[column.column];
    const FeatureKind kind = column.feature.kind;
    const auto* string = std::get_if<std::string_view>(&cell);
    if (string != nullptr && kind == FeatureKind::kNumber && column.dtype == DType::kFloat32) {
      if (const double number = context_.numbers.parse_usual(*string); std::abs(number) <= kLargeNumber) {
        column.sum += values_.emplace_back(static_cast<float>(number));
        continue;
      }
    }
    double value = kGap;
    if (is_gap_in(column, cell)) {
      if (column.gaps++ == 0) column.first_gap = context_.locate(column.column);
      if (kind == FeatureKind::kTime) column.times.add_gap();
      if (kind == FeatureKind::kCategory && is_for_statistics(model_)) value = kGapMark;
    } else if (kind == FeatureKind::kCategory) {
      value = RP_TRY(category_of(column, cell));
    } else if (kind == FeatureKind::kTime) {
      RP_TRY(column.times.add(column.column, cell, context_));
    } else if (column.dtype != DType::kFloat32) {
      value = std::bit_cast<double>(RP_TRY(context_.integer(column.column, cell, column.dtype)));
    } else {
      value = RP_TRY(context_.number(column.column, cell, kAdviceOnText));
      column.sum += value;
      column.is_large = column.is_large || loses_digits(value);
    }
    values_.push_back(value);
  }
  ++rows_;
  return {};
}

Status FeatureReader::finish_categories(ColumnState& column) const {
  column.sorted = column.categories.sort();
  column.feature.categories = column.categories.list();
  if (column.feature.categories.empty())
    return invalid(column.first_gap, ": the column has no value at all; leave it out with data.exclude");
  if (column.first_text.empty() || column.dtype != DType::kFloat32 || rules_.is_format_1) return {};
  if (!is_mostly_text(std::ssize(column.sorted) - column.non_text, column.non_text))
    return invalid(column.first_text, " is not a number or date, but ", column.first_non_text, " is",
                   kAdviceOnText);
  const auto reason = why_not_categories(column.feature.categories, rows_ - column.gaps);
  if (!reason) return {};
  return invalid(column.first_text, " starts a column with ", *reason,
                 "; leave it out with data.exclude, or name it in data.categories if those are categories");
}

Status FeatureReader::finish_times(size_t index) {
  ColumnState& column = columns_[index];
  Feature& feature = column.feature;
  // A file may use another order than the training data did, so its own cells come before the model. For an
  // app's rows the model comes first, so that one row's result does not depend on the others.
  DateOrder order = context_.is_file ? rules_.date_order : feature.date_order;
  if (order == DateOrder::kUnknown) order = column.times.shown_order();
  if (order == DateOrder::kUnknown) order = feature.date_order;
  if (rules_.source == RowSource::kJob && feature.date_order == DateOrder::kUnknown)
    feature.date_order = order;
  const std::vector<double> seconds = RP_TRY(std::move(column.times).seconds(order, context_));

  const auto count = static_cast<double>(rows_ - column.gaps);
  bool is_time_of_day = true;
  for (size_t row = 0; row < seconds.size(); ++row) {
    values_[row * columns_.size() + index] = seconds[row];
    if (std::isnan(seconds[row])) continue;
    column.sum += seconds[row];
    is_time_of_day = is_time_of_day && seconds[row] >= 0 && seconds[row] <= kSecondsInDay;
  }
  if (column.has_scale) return {};
  give_usual_time_scale(feature, is_time_of_day && count > 0);
  if (rules_.source != RowSource::kJob || count == 0) return {};
  feature.origin = std::round(column.sum / count);
  double squares = 0;
  for (const double time : seconds) squares += std::isnan(time) ? 0 : std::pow(time - feature.origin, 2);
  if (std::ranges::any_of(seconds, [&](double time) { return std::abs(time - column.sum / count) > 1e-3; }))
    feature.unit = std::sqrt(squares / count);
  return {};
}

Status FeatureReader::choose_fill(ColumnState& column, FeatureSlice slice) const {
  Feature& feature = column.feature;
  std::optional<double> own;
  if (column.gaps < rows_) own = column.sum / static_cast<double>(rows_ - column.gaps);
  if (own && std::abs(*own) <= kLargeNumber) own = static_cast<float>(*own);
  if (rules_.source == RowSource::kJob && !feature.fill) feature.fill = own.value_or(feature.origin);

  std::optional<double> fill = feature.fill;
  if (!fill && feature.kind == FeatureKind::kNumber && model_ != nullptr && model_->data.transforms.empty()) {
    const std::vector<double>& means = model_->data.input_scale(feature.input).mean;
    if (means.size() == 1 || slice.offset < std::ssize(means))
      fill = means[static_cast<size_t>(slice.offset) % means.size()];
  }
  if (!fill && rules_.source == RowSource::kDevice) fill = own;
  if (!fill && feature.kind == FeatureKind::kTime && context_.is_private) fill = feature.origin;
  if (column.gaps == 0) return {};
  if (!fill) {
    return invalid(column.first_gap, ": the value is missing, and the model remembers no mean to fill in",
                   context_.is_private
                       ? R"(; a job with [privacy] takes none from its training data. Give )"
                         R"(evaluation.data, data.statistics or data.mean, or set data.missing = "skip")"
                       : "");
  }
  column.fill = *fill;
  column.is_large = column.is_large || (feature.kind == FeatureKind::kNumber && loses_digits(*fill));
  return {};
}

template <class Number>
void FeatureReader::write(size_t input, std::span<const FeatureSlice> slices, Tensor& out) const {
  Number* row = out.as<Number>().data();
  for (const double* value = values_.data(); value != values_.data() + values_.size();
       row += out.shape()[1]) {
    for (size_t i = 0; i < columns_.size(); ++i, ++value) {
      const ColumnState& column = columns_[i];
      const Feature& feature = column.feature;
      if (feature.input != input) continue;
      Number* const to = row + slices[i].offset;
      if (feature.kind == FeatureKind::kCategory) {
        if constexpr (!std::is_integral_v<Number>) {
          if (*value == kGapMark) *to = kGapMark;
        }
        if (!(*value >= 0)) continue;
        const int32_t number = column.sorted[static_cast<size_t>(*value)];
        to[slices[i].is_one_hot ? number : 0] = static_cast<Number>(slices[i].is_one_hot ? 1 : number);
      } else if constexpr (std::is_integral_v<Number>) {
        *to = feature.kind == FeatureKind::kTime ? static_cast<int64_t>(std::floor(*value))
                                                 : std::bit_cast<int64_t>(*value);
      } else {
        const double number = std::isnan(*value) ? column.fill : *value;
        *to = feature.kind == FeatureKind::kTime
                  ? static_cast<float>((number - feature.origin) / feature.unit)
                  : static_cast<Number>(number);
      }
    }
  }
}

Result<FeatureReader::Finished> FeatureReader::finish(uint64_t max_bytes) {
  Finished finished;
  for (size_t i = 0; i < columns_.size(); ++i) {
    if (columns_[i].feature.kind == FeatureKind::kCategory) RP_TRY(finish_categories(columns_[i]));
    if (columns_[i].feature.kind == FeatureKind::kTime) RP_TRY(finish_times(i));
    finished.features.push_back(columns_[i].feature);
  }
  const std::vector<FeatureSlice> slices = feature_slices(finished.features, model_);

  std::vector<ColumnSpec> inputs;
  std::vector<std::string> gaps;
  for (size_t i = 0; i < columns_.size(); ++i) {
    ColumnState& column = columns_[i];
    if (column.feature.kind != FeatureKind::kCategory && column.dtype == DType::kFloat32)
      RP_TRY(choose_fill(column, slices[i]));
    finished.features[i].fill = column.feature.fill;
    finished.filled += column.gaps;
    const std::string& name = column.feature.name;
    if (column.gaps > 0)
      gaps.push_back(
          text(column.gaps, " in ", name.empty() ? text("column ", column.column + 1) : quote(name)));

    inputs.resize(std::max(inputs.size(), column.feature.input + 1), {.shape = {0}});
    ColumnSpec& input = inputs[column.feature.input];
    input.shape[0] += slices[i].width;
    if (column.is_large) input.dtype = DType::kFloat64;
    if (column.dtype != DType::kFloat32) input.dtype = DType::kInt64;
  }

  for (const ColumnSpec& input : inputs) {
    const int64_t width = input.shape[0];
    if (static_cast<uint64_t>(rows_ * width) * size_of(input.dtype) > max_bytes)
      return invalid(rows_, " rows of ", width, " inputs are more than the limit of ", max_bytes, " bytes");
    Tensor values(input.dtype, {rows_, width});
    if (input.dtype == DType::kFloat32) write<float>(finished.inputs.size(), slices, values);
    if (input.dtype == DType::kFloat64) write<double>(finished.inputs.size(), slices, values);
    if (input.dtype == DType::kInt64) write<int64_t>(finished.inputs.size(), slices, values);
    finished.inputs.push_back(
        {rules_.is_format_1 ? Tensor(values.view(), DType::kFloat32) : std::move(values)});
  }

  constexpr size_t kShown = 8;
  if (is_for_statistics(model_)) return finished;  // whose result counts both
  if (!gaps.empty()) {
    finished.warnings.push_back(
        text(finished.filled, " missing ", finished.filled == 1 ? "cell was" : "cells were",
             " filled with the column's mean, or with no category: ", join_first(gaps, kShown)));
  }
  if (unknown_ > 0) {
    finished.warnings.push_back(
        text(unknown_, " cells are none of their column's categories, and count as none; the first is ",
             first_unknown_));
  }
  return finished;
}

}  // namespace redpoll
