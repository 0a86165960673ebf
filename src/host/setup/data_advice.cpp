// What `redpoll check` points out in data that a job can read, but would learn badly from.
#include <algorithm>
#include <cctype>
#include <cmath>

#include "device/data/fit.h"
#include "device/data/labels/labels.h"
#include "device/data/tables/names.h"
#include "device/data/tables/table_inputs.h"
#include "device/data/tables/unicode.h"
#include "host/setup/job_data.h"

namespace redpoll {
namespace {

constexpr int64_t kSampledValues = 1 << 22;
constexpr int64_t kSampledRows = 10'000;
// Usual learning rates and first weights suit values of about 1.
constexpr double kLargestSize = 10;
constexpr double kSmallestSize = 0.01;

// Evenly spaced examples of one column of the data sets, one after another. They have `total` in all.
Result<std::vector<double>> sample_of(SharedDatasets datasets, int64_t total, size_t column, int64_t width) {
  const int64_t step =
      total / std::clamp<int64_t>(kSampledValues / std::max<int64_t>(width, 1), 1, kSampledRows) + 1;
  std::vector<double> values;
  int64_t row = 0;
  for (const std::shared_ptr<const Dataset>& dataset : datasets) {
    const ColumnSpec& spec = dataset->layout().columns[column];
    Tensor example(spec.pixels ? DType::kFloat32 : DType::kFloat64, spec.shape);
    for (; row < dataset->size(); row += step) {
      RP_TRY(dataset->read(column, {&row, 1}, example));
      const Tensor doubles(example.view(), DType::kFloat64);
      values.insert(values.end(), doubles.as<double>().begin(), doubles.as<double>().end());
    }
    row -= dataset->size();
  }
  return values;
}

// The root mean square, if it is far from 1.
std::optional<double> unusual_size(std::span<const double> values) {
  double squares = 0;
  for (const double value : values) squares += value * value;
  const double size = std::sqrt(squares / static_cast<double>(values.size()));
  return size > kLargestSize || (size > 0 && size < kSmallestSize) ? std::optional(size) : std::nullopt;
}

// "id", "user_id", "userId" or "ID_code", but not "paid".
bool is_named_as_id(const std::string& name) {
  const std::string plain = folded(name);
  const auto is_letter = [](char character) {
    return std::isalpha(static_cast<unsigned char>(character)) != 0;
  };
  if (plain.starts_with("id") && !is_letter(plain[2])) return true;
  if (!plain.ends_with("id") || name.size() < 3) return plain == "index";
  return !is_letter(name.end()[-3]) ||
         (name.end()[-2] == 'I' && std::islower(static_cast<unsigned char>(name.end()[-3])) != 0);
}

bool looks_like_ids(const std::string& name, std::vector<double> values, int64_t examples) {
  constexpr size_t kMinValues = 20;
  if (values.size() < kMinValues ||
      std::ranges::any_of(values, [](double value) { return value != std::floor(value); }))
    return false;
  const bool counts_up = std::ranges::is_sorted(values);
  std::ranges::sort(values);
  const size_t count = values.size();
  values.erase(std::ranges::unique(values).begin(), values.end());
  if (is_named_as_id(name) && values.size() >= kMinValues) return true;
  // Amounts may all differ too, but are neither in order, nor without gaps, nor all of one great length.
  const bool is_dense = values.back() - values.front() < 2 * static_cast<double>(examples);
  const bool is_code = values.front() >= 1e6 && values.back() < 10 * values.front();
  return values.size() == count && (counts_up || is_dense || is_code);
}

class Adviser {
 public:
  Adviser(const Model& model, SharedDatasets datasets) : model_(model), datasets_(datasets) {
    for (const std::shared_ptr<const Dataset>& dataset : datasets) examples_ += dataset->size();
  }

  Result<std::vector<std::string>> advise(const DataLayout& fitted) {
    for (size_t column = 0; column < std::min(fitted.columns.size(), fitted.data_count + 1); ++column) {
      if (fitted.columns[column].dtype != DType::kFloat32) continue;
      const int64_t width = element_count(fitted.columns[column].shape);
      const std::vector<double> values = RP_TRY(sample_of(datasets_, examples_, column, width));
      if (column == fitted.data_count) {
        judge_targets(values);
      } else if (!model_.data.features.empty()) {
        judge_features(column, values, width);
      } else if (const std::optional<double> size = unusual_size(values);
                 size && column == 0 && !is_scaled(0)) {
        unscaled_.push_back(text("the input is about ", rounded(*size)));
      }
    }
    if (!unscaled_.empty()) {
      advice_.push_back(text("inputs far from 1 in size make training slow or unstable: ",
                             join_first(unscaled_), "; data.standardize = true scales them"));
    }
    return advice_;
  }

 private:
  static double rounded(double size) {
    const double unit = std::pow(10, std::floor(std::log10(size)) - 1);
    return std::round(size / unit) * unit;
  }

  bool is_scaled(size_t input) const { return !model_.data.input_scale(input).empty(); }

  void judge_targets(std::span<const double> values) {
    const std::optional<double> size = unusual_size(values);
    if (!size || !model_.data.target_scale.empty() || !labels_of(model_).may_be_scaled()) return;
    advice_.push_back(
        text("the targets are about ", rounded(*size), " in size, which makes training slow or unstable; ",
             "data.standardize_targets = true scales them, and predictions come back in their own units"));
  }

  void judge_features(size_t input, std::span<const double> values, int64_t width) {
    const std::vector<Feature>& features = model_.data.features;
    for (size_t i = 0; const FeatureSlice& slice : feature_slices(features, &model_)) {
      const Feature& feature = features[i++];
      if (feature.input != input || slice.offset >= width) continue;
      const std::string name = feature.name.empty() ? text("column ", feature.column) : quote(feature.name);
      std::vector<double> own;
      for (int64_t at = slice.offset; feature.kind == FeatureKind::kNumber && at < std::ssize(values);
           at += width)
        own.push_back(values[static_cast<size_t>(at)]);
      const bool is_all_different = slice.width >= 20 && 2 * slice.width > examples_;
      if (is_all_different || looks_like_ids(feature.name, own, examples_)) {
        advice_.push_back(
            text(name, " looks like an id, which says nothing of a new example; data.exclude leaves it out"));
      } else if (const std::optional<double> size = unusual_size(own); size && !is_scaled(input)) {
        unscaled_.push_back(text(name, " is about ", rounded(*size)));
      }
    }
  }

  const Model& model_;
  SharedDatasets datasets_;
  int64_t examples_ = 0;
  std::vector<std::string> advice_;
  std::vector<std::string> unscaled_;
};

}  // namespace

Result<std::vector<std::string>> advice_on_data(const Model& model, SharedDatasets datasets) {
  const auto filled = std::ranges::find_if(datasets, [](const auto& dataset) { return dataset->size() > 0; });
  if (filled == datasets.end()) return std::vector<std::string>();
  return Adviser(model, datasets).advise(RP_TRY(fit_layout(**filled, model)));
}

}  // namespace redpoll
