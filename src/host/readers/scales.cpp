#include "host/readers/scales.h"

#include <algorithm>
#include <cmath>

#include "device/data/fit.h"
#include "device/data/labels/labels.h"
#include "device/data/scaling.h"
#include "device/data/tables/table_inputs.h"

namespace redpoll {
namespace {

// Welford's running mean, and the sum of squares about it.
struct Moments {
  double count = 0;
  double mean = 0;
  double squares = 0;

  void add(double value) {
    const double step = value - mean;
    mean += step / ++count;
    squares += step * (value - mean);
  }
};

// Rounds a number as scaling will: to float32, unless it is large.
double as_used(double number, bool keeps_digits) {
  return keeps_digits && std::abs(number) > kLargeNumber ? number : static_cast<float>(number);
}

// Adds a column's values to their groups. Those lie along an example's first axis, unless it has none or is a
// grey image or a target's grid.
Status measure(const Dataset& dataset, const Model& model, size_t column, bool keeps_digits,
               std::vector<Moments>& groups) {
  const DataLayout fitted = RP_TRY(fit_layout(dataset, model));
  const ColumnSpec& spec = fitted.columns[column];
  const ColumnSpec& stored = dataset.layout().columns[column];
  const bool is_input = column < fitted.data_count;
  if (spec.dtype != DType::kFloat32)
    return invalid("the model's first ", is_input ? "input" : "target", " takes integers");
  const bool is_one_group =
      spec.shape.empty() || (is_input ? stored.pixels && spec.shape.size() < 3 : spec.shape.size() > 1);
  const auto count = static_cast<size_t>(is_one_group ? 1 : spec.shape[0]);
  if (groups.empty()) groups.resize(count);
  if (groups.size() != count) return invalid("the first axis of the examples differs between devices");

  const bool is_wide =
      keeps_digits && size_of(stored.dtype) >= sizeof(int32_t) && stored.dtype != DType::kFloat32;
  Tensor example(is_wide ? DType::kFloat64 : DType::kFloat32, spec.shape);
  const size_t run = static_cast<size_t>(example.size()) / count;
  for (int64_t row = 0; row < dataset.size(); ++row) {
    RP_TRY(dataset.read(column, {&row, 1}, example));
    for (size_t i = 0; i < run * count; ++i)
      groups[i / run].add(is_wide ? as_used(example.as<double>()[i], true) : example.as<float>()[i]);
  }
  return {};
}

Result<Scale> measured_scale(SharedDatasets datasets, const Model& model, size_t column, bool keeps_digits) {
  std::vector<Moments> groups;
  for (const std::shared_ptr<const Dataset>& dataset : datasets) {
    if (dataset->size() > 0) RP_TRY(measure(*dataset, model, column, keeps_digits, groups));
  }
  Scale scale;
  for (const Moments& group : groups) {
    const auto deviation = static_cast<float>(std::sqrt(group.squares / group.count));
    scale.mean.push_back(as_used(group.mean, keeps_digits));
    scale.deviation.push_back(std::isnormal(deviation) ? deviation : 1);
  }
  return scale;
}

// For each input of a table's model, whether each of its values is a plain number. Empty for an input of
// integers.
std::vector<std::vector<bool>> numbers_by_input(const Model& model) {
  const std::vector<BatchInput> inputs = data_inputs(model);
  std::vector<std::vector<bool>> numbers(inputs.size());
  const std::vector<Feature>& features = model.data.features;
  for (size_t i = 0; const FeatureSlice& slice : feature_slices(features, &model)) {
    const Feature& feature = features[i++];
    std::vector<bool>& own = numbers[feature.input];
    if (is_floating(inputs[feature.input].input->spec.dtype))
      own.insert(own.end(), static_cast<size_t>(slice.width), feature.kind == FeatureKind::kNumber);
  }
  while (!numbers.empty() && numbers.back().empty()) numbers.pop_back();
  return numbers;
}

Scale stated_scale(const Tree& means, const Tree& deviations, bool keeps_digits) {
  Scale scale{numbers_in(means), numbers_in(deviations)};
  for (double& mean : scale.mean) mean = as_used(mean, keeps_digits);
  for (double& deviation : scale.deviation) deviation = as_used(deviation, false);
  return scale;
}

Status check_suits(const Scale& scale, const BatchInput& input, const char* role) {
  const Shape batch = example_shape(*input.program, input.input->spec);
  const ShapeView example = ShapeView(batch).subspan(batch.empty() ? 0 : 1);
  if (scale.empty() || normalisation_run(example, std::ssize(scale.mean)) > 0) return {};
  return invalid("it makes ", scale.mean.size(), " means, which do not suit the model's ", role, " of shape ",
                 example);
}

Status check_targets_may_be_scaled(const Model& model) {
  const std::vector<BatchInput> targets = target_inputs(model);
  if (targets.size() != 1) return invalid("it is for a model with one target, and this has ", targets.size());
  if (labels_of(model).may_be_scaled() && is_floating(targets[0].input->spec.dtype)) return {};
  return invalid("it is for a regression, and scaled targets would mean something else to this model's loss");
}

}  // namespace

Status standardize(Model& model, SharedDatasets datasets, const DataOptions& options) {
  if (!model.data.input_scales.empty()) return {};
  const std::vector<std::vector<bool>> numbers = numbers_by_input(model);
  std::vector<Scale> scales(std::max<size_t>(numbers.size(), 1));
  for (size_t input = 0; input < scales.size(); ++input) {
    if (!numbers.empty() && numbers[input].empty()) continue;
    Scale& scale = scales[input];
    scale = RP_TRY(measured_scale(datasets, model, input, !options.is_format_1));
    for (size_t i = 0;
         !numbers.empty() && numbers[input].size() == scale.mean.size() && i < scale.mean.size(); ++i) {
      if (!numbers[input][i]) std::tie(scale.mean[i], scale.deviation[i]) = std::pair(0, 1);
    }
  }
  if (!scales.back().empty()) model.data.input_scales = std::move(scales);
  return {};
}

Status standardize_targets(Model& model, SharedDatasets datasets) {
  RP_TRY(check_targets_may_be_scaled(model));
  if (model.data.target_scale.empty())
    model.data.target_scale = RP_TRY(measured_scale(datasets, model, data_inputs(model).size(), true));
  return {};
}

Status take_stated_scale(Model& model, const DataOptions& options) {
  const Scale stated = stated_scale(options.mean, options.deviation, !options.is_format_1);
  const std::vector<std::vector<bool>> numbers = numbers_by_input(model);
  size_t count = 0;
  for (const std::vector<bool>& own : numbers) count += static_cast<size_t>(std::ranges::count(own, true));
  std::vector<Scale> scales{stated};
  if (numbers.size() > 1 || (numbers.size() == 1 && count < numbers[0].size())) {
    if (stated.mean.size() != 1 && stated.mean.size() != count) {
      return invalid("it has ", stated.mean.size(), " numbers, but needs one for each of the ", count,
                     " columns of numbers among ", features_text(model.data.features));
    }
    scales.assign(numbers.size(), {});
    for (size_t input = 0, next = 0; input < numbers.size(); ++input) {
      for (const bool is_number : numbers[input]) {
        scales[input].mean.push_back(is_number ? stated.mean[next % stated.mean.size()] : 0);
        scales[input].deviation.push_back(is_number ? stated.deviation[next++ % stated.mean.size()] : 1);
      }
    }
  } else if (numbers.empty() &&
             !(listed_columns(options.categories).empty() && listed_columns(options.times).empty())) {
    return invalid(
        "it must be known where the categories and times stand; list all the columns in data.features");
  }
  const std::vector<BatchInput> inputs = data_inputs(model);
  for (size_t input = 0; input < std::min(scales.size(), inputs.size()); ++input)
    RP_TRY(check_suits(scales[input], inputs[input], "input"));
  model.data.input_scales = std::move(scales);
  return {};
}

Status take_stated_target_scale(Model& model, const DataOptions& options) {
  RP_TRY(check_targets_may_be_scaled(model));
  model.data.target_scale = stated_scale(options.target_mean, options.target_deviation, true);
  return check_suits(model.data.target_scale, target_inputs(model)[0], "target");
}

}  // namespace redpoll
