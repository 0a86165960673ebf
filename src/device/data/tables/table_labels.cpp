#include "device/data/tables/table_labels.h"

#include <algorithm>
#include <cmath>

#include "device/data/tables/table_inputs.h"

namespace redpoll {
namespace {

constexpr const char* kAdviceOnLabels = "; if the labels are names, list them in data.classes";

DType type_for(std::span<const double> labels, bool keeps_digits) {
  const auto is_whole = [](double label) { return label == std::floor(label) && std::abs(label) < 0x1p53; };
  const auto is_float = [](double label) { return static_cast<float>(label) == label; };
  if (std::ranges::all_of(labels, is_whole)) return DType::kInt64;
  return !keeps_digits || std::ranges::all_of(labels, is_float) ? DType::kFloat32 : DType::kFloat64;
}

}  // namespace

std::optional<size_t> LabelReader::find_gap(std::span<const Cell> row) {
  for (const size_t column : columns_) {
    if (!is_gap(row[column])) continue;
    const auto* string = std::get_if<std::string_view>(&row[column]);
    const bool is_class =
        string != nullptr &&
        (classes_.knows(*string) || (has_names_.value_or(false) && !is_gap_among_names(row[column])));
    if (!is_class) return column;
  }
  return std::nullopt;
}

bool LabelReader::is_name(const Cell& cell) {
  if (columns_.size() > 1) return false;
  if (classes_.has_numbers()) return true;
  const auto* string = std::get_if<std::string_view>(&cell);
  if (string == nullptr) return std::holds_alternative<bool>(cell) && classes_.knows("true");
  if (classes_.knows(*string)) return true;
  if (context_.numbers.parse(*string) || is_infinite(*string) || has_unclear_marks(*string)) return false;
  first_name_ = context_.cell_at(columns_[0], cell);
  return true;
}

bool LabelReader::detect_kind(std::span<const Cell> row) {
  if (!has_names_ && !find_gap(row)) has_names_ = !columns_.empty() && is_name(row[columns_[0]]);
  return has_names_.has_value();
}

Status LabelReader::add(std::span<const Cell> row) {
  detect_kind(row);
  for (const size_t column : columns_) {
    const Cell& cell = row[column];
    if (!has_names_.value_or(false)) {
      const char* advice = columns_.size() > 1 ? ", as each of several labels must be" : kAdviceOnLabels;
      values_.push_back(RP_TRY(context_.number(column, cell, advice)));
      continue;
    }
    const auto knows = [&](std::string_view name) { return classes_.knows(name); };
    const std::string_view name = RP_TRY(name_in(column, cell, context_, knows, name_buffer_));
    if (!first_name_.empty() && context_.numbers.parse(name))
      return invalid(first_name_, " is not a number, but ", context_.cell_at(column, cell), " is",
                     kAdviceOnLabels);
    const Result<int64_t> label = classes_.label_of(name);
    if (!label.ok()) return label.error().within(context_.locate(column));
    values_.push_back(static_cast<double>(*label));
  }
  return {};
}

Result<LabelReader::Finished> LabelReader::finish(const Model* model, bool keeps_digits) {
  Finished finished;
  if (columns_.empty()) return finished;
  const int64_t count = std::ssize(columns_);
  std::vector<int64_t> widths{count};
  if (model != nullptr && target_inputs(*model).size() > 1) {
    widths.clear();
    int64_t needed = 0;
    for (const BatchInput& target : target_inputs(*model))
      needed += widths.emplace_back(example_width(target).value_or(1));
    if (needed != count) {
      return invalid("the model's ", widths.size(), " targets take ", needed, " columns, but the labels are ",
                     count, context_.advice("; list them in data.label"));
    }
  }
  const int64_t rows = std::ssize(values_) / count;
  for (int64_t first = 0; const int64_t width : widths) {
    std::vector<double> part;
    for (auto row = values_.begin(); row != values_.end(); row += count)
      part.insert(part.end(), row + first, row + first + width);
    first += width;
    const Shape shape = width == 1 ? Shape{rows} : Shape{rows, width};
    finished.targets.push_back({Tensor({DType::kFloat64, shape, part.data()}, type_for(part, keeps_digits))});
  }
  if (has_names_.value_or(false))
    finished.classes = classes_.finish(finished.targets[0].values.as<int64_t>());
  return finished;
}

}  // namespace redpoll
