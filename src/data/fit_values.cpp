// Checking every value of a data set against a model.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "data/fit.h"
#include "data/labels.h"

namespace redpoll {
namespace {

constexpr int64_t kValuesPerRead = 1 << 16;

struct ValueRule {
  std::string_view noun;
  bool whole = false;
  std::optional<int64_t> classes;
  std::optional<int64_t> ignored;

  bool ignores(double value) const { return ignored && value == static_cast<double>(*ignored); }

  Status check(double value) const {
    if (!std::isfinite(static_cast<float>(value)))
      return invalid(noun, " ", value, " is not a finite float32");
    if (whole && value != std::floor(value)) {
      return invalid(noun, " ", value, " is not a whole number, which the model needs");
    }
    if (classes && (value < 0 || value >= static_cast<double>(*classes)) && !ignores(value)) {
      return invalid(noun, " ", value, " is out of range: the model has ", *classes, " classes, 0 to ",
                     *classes - 1);
    }
    return {};
  }
};

Result<Extremes> check_column(const Dataset& dataset, size_t column, const ValueRule& rule) {
  const int64_t width = element_count(dataset.layout().columns[column].shape);
  const int64_t step = std::min(dataset.size(), kValuesPerRead / std::max<int64_t>(width, 1) + 1);
  Tensor block(DType::kFloat64, {step, width});
  std::vector<int64_t> rows;
  Extremes extremes;
  for (int64_t first = 0; first < dataset.size(); first += step) {
    rows.resize(static_cast<size_t>(std::min(step, dataset.size() - first)));
    std::iota(rows.begin(), rows.end(), first);
    RP_TRY(dataset.read(column, rows, block));
    const double* values = block.as<double>().data();
    for (int64_t i = 0; i < std::ssize(rows) * width; ++i) {
      const double value = values[i];
      const Status status = rule.check(value);
      if (!status.ok()) return status.error().within(dataset.locate(column, first + i / width));
      if (!rule.whole || rule.classes || rule.ignores(value)) continue;
      if (!extremes.least || value < extremes.least->value) extremes.least = {value, first + i / width};
      if (!extremes.greatest || value > extremes.greatest->value)
        extremes.greatest = {value, first + i / width};
    }
  }
  return extremes;
}

}  // namespace

Result<std::vector<Extremes>> check_examples(const Dataset& dataset, const Model& model) {
  const DataLayout fitted = RP_TRY(fit_layout(dataset, model));
  const Labels labels = labels_of(model, fitted);
  std::vector<Extremes> extremes(fitted.columns.size());
  for (size_t column = 0; column < fitted.columns.size(); ++column) {
    ValueRule rule{.noun = column < fitted.data_count ? "value" : "label",
                   .whole = !is_floating(fitted.columns[column].dtype)};
    if (column >= fitted.data_count) rule.ignored = labels.ignored;
    if (column == fitted.data_count) rule.classes = labels.classes;
    if (rule.whole || is_floating(dataset.layout().columns[column].dtype)) {
      extremes[column] = RP_TRY(check_column(dataset, column, rule));
    }
  }
  return extremes;
}

}  // namespace redpoll
