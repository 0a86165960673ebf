#include "host/statistics/supply.h"

#include <algorithm>

#include "device/data/fit.h"
#include "device/data/labels/labels.h"
#include "device/data/tables/table_inputs.h"
#include "device/data/tables/unicode.h"
#include "device/data/transforms.h"
#include "device/formats/privacy_stamp.h"
#include "engine/model/validate.h"
#include "host/privacy/plan.h"
#include "host/privacy/spend.h"
#include "host/readers/description.h"
#include "host/readers/scales.h"
#include "host/statistics/class_weights.h"

namespace redpoll {
namespace {

using KnownColumns = std::vector<const KnownColumn*>;

Status count_spend(const Job& job, const KnownStatistics& known, Model& model) {
  if (!job.privacy.is_on) return {};
  if (known.mechanisms.empty() || (known.is_seeded && job.privacy.noise != NoiseSource::kSeeded)) {
    return invalid("these statistics have ", known.is_seeded ? "only seeded noise" : "no noise",
                   ", so a job with [privacy] would give them away in its model. Measure them again, with "
                   "[privacy]");
  }
  std::vector<Mechanism> spent = RP_TRY(mechanisms_in(RP_TRY(stamped_spend(model))));
  for (const Mechanism& one : known.mechanisms) include_mechanism(spent, one);
  stamp_privacy(model, stamp_of(spent, job.privacy.delta));
  return {};
}

// A deviation that noise or rounding has made too small would blow its input up.
double safe_deviation(const KnownColumn& column) {
  constexpr double kFinestShare = 1e-3;  // of the bounds' reach, that float32 sums can show
  const double deviation = std::max(column.deviation->value, column.deviation->high / 2);
  return deviation >= kFinestShare * column.reach() ? deviation : column.reach();
}

Status check_has_mean(const KnownColumn& column) {
  if (column.mean) return {};
  return invalid("it has no mean of ", quote(column.name),
                 column.kind == FeatureKind::kCategory ? ", which it counted as categories"
                                                       : ", since too few devices had a value there");
}

// The means and deviations of these columns, as the job's keys would state them.
Result<std::pair<Tree, Tree>> stated_scale_of(const KnownColumns& columns) {
  Tree::List means;
  Tree::List deviations;
  for (const KnownColumn* column : columns) {
    RP_TRY(check_has_mean(*column));
    means.emplace_back(column->mean->value);
    deviations.emplace_back(safe_deviation(*column));
  }
  return std::pair<Tree, Tree>(std::move(means), std::move(deviations));
}

// For each of the columns in `data.categories` or `data.times`, its values.
Tree as_table(const Tree& listed) {
  Tree table = Tree::Table();
  for (const auto& [name, values] : listed_columns(listed)) table[folded(name)] = values;
  return table;
}

class Supplier {
 public:
  Supplier(const Job& job, const KnownStatistics& known, Model& model)
      : job_(job),
        known_(known),
        model_(model),
        is_new_(model.data.features.empty() && job.initial_weights.empty()) {
    for (const KnownColumn& column : known.columns) (column.is_label ? labels_ : inputs_).push_back(&column);
  }

  Status supply() {
    if (known_.is_of_table) RP_TRY(name_columns());
    if (known_.is_of_table) RP_TRY(fill_gaps());
    RP_TRY(scale_inputs());
    RP_TRY(scale_targets());
    RP_TRY(name_classes());
    if (job_.class_weights == ClassWeights::kBalanced) RP_TRY(balance_classes().within("data.class_weights"));
    return validate(model_);
  }

 private:
  const KnownColumn* find(const std::string& name) const {
    const auto found = std::ranges::find_if(
        known_.columns, [&](const KnownColumn& column) { return folded(column.name) == folded(name); });
    return found == known_.columns.end() ? nullptr : &*found;
  }

  // Weights that were trained without scaling are not given any unasked.
  bool wants(const char* key, bool is_asked) const { return job_.has(key) ? is_asked : is_new_; }

  DataOptions options_with_columns() const {
    DataOptions options = job_.data;
    const auto name_of = [](const KnownColumn* column) { return column->name; };
    if (options.labels.empty()) options.labels = map_each(labels_, name_of);
    if (options.features.empty()) options.features = map_each(inputs_, name_of);
    options.categories = as_table(options.categories);
    options.times = as_table(options.times);
    for (const std::string& name : options.features) {
      const KnownColumn* column = std::ranges::count(options.exclude, name) == 0 ? find(name) : nullptr;
      if (column == nullptr || column->kind == FeatureKind::kNumber) continue;
      Tree& listed = (column->kind == FeatureKind::kTime ? options.times : options.categories)[folded(name)];
      if (listed.as<Tree::List>() == nullptr || listed.as<Tree::List>()->empty()) listed = column->categories;
    }
    return options;
  }

  Status name_columns() {
    if (inputs_.empty() || !model_.data.features.empty()) return {};
    const DataOptions options = options_with_columns();
    RP_TRY(remember_listed_features(model_, options));
    int64_t spare = 0;
    for (const BatchInput& input : data_inputs(model_)) spare += example_width(input).value_or(1);
    const int64_t taken = spare;
    for (const FeatureSlice& slice : feature_slices(model_.data.features, &model_)) spare -= slice.width;
    if (!model_.data.features.empty() && spare == 0) return {};
    return invalid(
        "the model takes ", taken, " values, which the columns ", some_of(options.features),
        " do not give, with one for each number and one for each category; list the model's columns "
        "in data.features, and all their categories");
  }

  bool takes_floats(const Feature& feature) const {
    return is_floating(data_inputs(model_)[feature.input].input->spec.dtype);
  }

  Status fill_gaps() {
    for (Feature& feature : model_.data.features) {
      const KnownColumn* column = find(feature.name);
      if (feature.fill || !takes_floats(feature) || column == nullptr || column->kind != feature.kind ||
          !column->mean)
        continue;
      feature.fill = column->mean->value;
      const Tree ranges = as_table(job_.data.times);
      const auto* range = ranges.find_as<Tree::List>(folded(feature.name));
      if (feature.kind == FeatureKind::kTime && is_new_ && (range == nullptr || range->empty()))
        std::tie(feature.origin, feature.unit) = std::pair(column->mean->value, safe_deviation(*column));
    }
    return {};
  }

  Result<KnownColumns> columns_named(const std::vector<std::string>& names, const char* key) const {
    KnownColumns columns;
    for (const std::string& name : names) {
      if (columns.emplace_back(find(name)) == nullptr)
        return invalid("it has no column ", quote(name), " to scale by; measure that too, or state ", key);
    }
    return columns;
  }

  Status check_is_not_normalised() const {
    if (model_.data.transforms.empty()) return {};
    for (const TransformEntry& entry :
         RP_TRY(transform_entries(RP_TRY(parse_json(model_.data.transforms))))) {
      if (entry.arguments.find("mean") == nullptr) continue;
      return invalid(
          "it describes the inputs as they are before data.transforms normalises them; leave that "
          "transform out, or set data.standardize = false");
    }
    return {};
  }

  Status scale_inputs() {
    if (inputs_.empty() || !model_.data.input_scales.empty() || job_.has("data.mean") ||
        !wants("data.standardize", job_.data.standardize))
      return {};
    RP_TRY(check_is_not_normalised());
    std::vector<std::string> names;
    for (size_t input = 0; input < data_inputs(model_).size(); ++input) {
      for (const Feature& feature : model_.data.features) {
        if (feature.input == input && feature.kind == FeatureKind::kNumber && takes_floats(feature))
          names.push_back(feature.name);
      }
    }
    const KnownColumns columns = known_.is_of_table ? RP_TRY(columns_named(names, "data.mean")) : inputs_;
    if (columns.empty()) return {};
    DataOptions stated;
    std::tie(stated.mean, stated.deviation) = RP_TRY(stated_scale_of(columns));
    return take_stated_scale(model_, stated);
  }

  // Those of the job or the model, which may be others than the statistics job's.
  Result<KnownColumns> label_columns(const char* key) const {
    const std::vector<std::string>& names = job_.data.labels.empty() ? model_.data.labels : job_.data.labels;
    return known_.is_of_table && !names.empty() ? columns_named(names, key) : labels_;
  }

  Status scale_targets() {
    if (!model_.data.target_scale.empty() || job_.has("data.target_mean") ||
        !wants("data.standardize_targets", job_.data.standardize_targets))
      return {};
    const Result<KnownColumns> columns = label_columns("data.target_mean");
    const Labels labels = labels_of(model_);
    const bool is_regression =
        labels.kind == LabelKind::kNumber && labels.may_be_scaled() && target_inputs(model_).size() == 1;
    const auto is_number = [](const KnownColumn* column) { return column->kind == FeatureKind::kNumber; };
    const bool has_numbers = columns.ok() && !columns->empty() && std::ranges::all_of(*columns, is_number);
    if (!job_.data.standardize_targets && !(is_regression && has_numbers)) return {};
    if (RP_TRY(columns).empty()) return invalid("it has no label to scale by; measure that too");
    DataOptions stated;
    std::tie(stated.target_mean, stated.target_deviation) = RP_TRY(stated_scale_of(*columns));
    return take_stated_target_scale(model_, stated);
  }

  const KnownColumn* counted_classes() const {
    const Result<KnownColumns> columns = label_columns("");
    return columns.ok() && columns->size() == 1 && !columns->front()->categories.empty() ? columns->front()
                                                                                         : nullptr;
  }

  Status name_classes() {
    const KnownColumn* column = counted_classes();
    const Labels labels = labels_of(model_);
    if (column == nullptr || !model_.data.classes.empty() || !labels.is_classifier()) return {};
    if (labels.classes && *labels.classes < std::ssize(column->categories))
      return invalid("it has ", column->categories.size(), " classes, but the model has only ",
                     *labels.classes);
    model_.data.classes = column->categories;
    return {};
  }

  Status balance_classes() {
    const KnownColumn* column = counted_classes();
    if (column == nullptr) return invalid("the statistics have not counted the classes of this job's label");
    std::vector<Estimate> counts;
    for (const std::string& name : model_.data.classes) {
      const auto found = std::ranges::find(column->categories, name);
      if (found == column->categories.end())
        return invalid("the statistics have not counted the class ", quote(name));
      counts.push_back(column->counts[static_cast<size_t>(found - column->categories.begin())]);
    }
    if (!counts.empty() && std::ranges::none_of(counts, [](const Estimate& count) { return count.low > 0; }))
      return invalid("the statistics found no example of any class");
    return weigh_classes(model_, balanced_weights(counts));
  }

  const Job& job_;
  const KnownStatistics& known_;
  Model& model_;
  bool is_new_;  // whether the weights have no way of reading the data yet
  KnownColumns inputs_;
  KnownColumns labels_;
};

}  // namespace

Status supply_statistics(const Job& job, const KnownStatistics& known, Model& model) {
  RP_TRY(count_spend(job, known, model));
  return Supplier(job, known, model).supply();
}

}  // namespace redpoll
