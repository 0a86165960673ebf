#include "datasets/description.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "data/fit.h"
#include "data/labels.h"
#include "datasets/names.h"

namespace redpoll {
namespace {

// Wider tables are pixels or embeddings, whose names say nothing and would swell each download.
constexpr size_t kMostPlainFeatures = 500;

bool is_category(const Feature& feature) { return !feature.categories.empty(); }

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

Status measure(const Dataset& dataset, const Model& model, std::vector<Moments>& groups) {
  const ColumnSpec input = RP_TRY(fit_layout(dataset, model)).columns[0];
  if (input.dtype != DType::kFloat32) return invalid("the model's first input takes integers");
  const bool is_one_group =
      input.shape.empty() || (dataset.layout().columns[0].pixels && input.shape.size() < 3);
  const auto count = static_cast<size_t>(is_one_group ? 1 : input.shape[0]);
  if (groups.empty()) groups.resize(count);
  if (groups.size() != count) return invalid("the first axis of the examples differs between devices");
  Tensor example(DType::kFloat32, input.shape);
  const std::span<const float> values = example.as<float>();
  for (int64_t row = 0; row < dataset.size(); ++row) {
    RP_TRY(dataset.read(0, {&row, 1}, example));
    const size_t run = values.size() / count;
    for (size_t group = 0; group < count; ++group) {
      for (const float value : values.subspan(group * run, run)) groups[group].add(value);
    }
  }
  return {};
}

void leave_categories(const std::vector<Feature>& features, Scale& scale) {
  size_t place = 0;
  for (const Feature& feature : features) {
    for (size_t i = 0; i < feature.categories.size() && place < scale.mean.size(); ++i, ++place) {
      scale.mean[place] = 0;
      scale.deviation[place] = 1;
    }
    place += is_category(feature) ? 0 : 1;
  }
}

}  // namespace

Status remember(Model& model, const LoadedData& data) {
  const std::optional<int64_t> outputs = labels_of(model).classes;
  if (outputs && std::ssize(data.classes) > *outputs) {
    return invalid(data.dataset->name(), ": there are ", data.classes.size(), " classes (",
                   some_of(data.classes), "), but the model has only ", *outputs);
  }
  if (!data.classes.empty()) model.data.classes = data.classes;
  if (data.image) model.data.image = data.image;
  if (!data.pixels.empty()) model.data.pixels = data.pixels;
  const bool has_names = !data.features.empty() && !data.features.back().name.empty();
  if ((has_names && data.features.size() <= kMostPlainFeatures) ||
      std::ranges::any_of(data.features, is_category))
    model.data.features = data.features;
  return {};
}

Status standardize(Model& model, std::span<const std::shared_ptr<const Dataset>> datasets) {
  if (!model.data.input_scales.empty()) return {};
  Scale scale;
  std::vector<Moments> groups;
  for (const std::shared_ptr<const Dataset>& dataset : datasets) {
    if (dataset->size() > 0) RP_TRY(measure(*dataset, model, groups));
  }
  for (const Moments& group : groups) {
    const auto deviation = static_cast<float>(std::sqrt(group.squares / group.count));
    scale.mean.push_back(static_cast<float>(group.mean));
    scale.deviation.push_back(std::isnormal(deviation) ? deviation : 1);
  }
  if (groups.size() > 1) leave_categories(model.data.features, scale);
  if (!scale.empty()) model.data.input_scales = {scale};
  return {};
}

void remember_listed_features(Model& model, const DataOptions& options) {
  std::vector<Feature> features;
  for (const std::string& name : options.features) features.push_back({name});
  for (auto& [column, values] : listed_categories(options)) {
    const auto found =
        std::ranges::find(features, lowered(column), [](const Feature& one) { return lowered(one.name); });
    if (found == features.end() || values.empty()) return;
    found->kind = FeatureKind::kCategory;
    found->categories = std::move(values);
  }
  if (std::ranges::any_of(features, is_category) && model.data.features.empty())
    model.data.features = features;
}

Status take_stated_scale(Model& model, const DataOptions& options) {
  const std::vector<double> means = numbers_in(options.mean);
  const std::vector<double> deviations = numbers_in(options.deviation);
  const std::vector<Feature> features = model.data.features;
  model.data.input_scales.resize(1);
  Scale& scale = model.data.input_scales[0];
  if (std::ranges::none_of(features, is_category)) {
    if (!listed_categories(options).empty())
      return invalid("it must be known where the categories stand; list all the columns in data.features");
    scale.mean = means;
    scale.deviation = deviations;
    return {};
  }
  const auto numeric = features.size() - static_cast<size_t>(std::ranges::count_if(features, is_category));
  if (means.size() != 1 && means.size() != numeric) {
    return invalid("it has ", means.size(), " numbers, but needs one for each of the ", numeric,
                   " columns of numbers among ", features_text(features));
  }
  scale.mean.clear();
  scale.deviation.clear();
  for (size_t next = 0; const Feature& feature : features) {
    scale.mean.insert(scale.mean.end(), feature.categories.size(), 0);
    scale.deviation.insert(scale.deviation.end(), feature.categories.size(), 1);
    if (is_category(feature)) continue;
    scale.mean.push_back(means[next % means.size()]);
    scale.deviation.push_back(deviations[next++ % means.size()]);
  }
  return {};
}

std::string features_text(std::span<const Feature> features) {
  constexpr size_t kShown = 12;
  std::vector<std::string> shown;
  for (const Feature& feature : features.first(std::min(features.size(), kShown))) {
    const std::string name = feature.name.empty() ? text("feature ", shown.size() + 1) : feature.name;
    shown.push_back(is_category(feature) ? text(name, " (", feature.categories.size(), " categories)")
                                         : name);
  }
  return text(join(shown), features.size() > kShown ? ", ..." : "");
}

}  // namespace redpoll
