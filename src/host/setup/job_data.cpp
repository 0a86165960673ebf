#include "host/setup/job_data.h"

#include <algorithm>
#include <filesystem>

#include "device/data/fit.h"
#include "device/data/tables/table_inputs.h"
#include "device/task/trial.h"
#include "host/readers/description.h"
#include "host/readers/images/image_folder.h"
#include "host/setup/data_cache.h"
#include "host/setup/job_setup.h"

namespace redpoll {
namespace {

bool has_categories(const Feature& feature) { return !feature.categories.empty(); }

// Refuses a table that does not fit the model. Categories widen it, which the plain message would leave the
// user to work out.
Result<LoadedData> load_fitting(const Job& job, DataCache* cache, const DataRequest& request) {
  const Model& model = *request.model;
  LoadedData data = RP_TRY(load_through(cache, request));
  if (data.features.empty() || RP_TRY(transforms_of(job, model))) return data;
  if (const Result<DataLayout> inputs = fit_inputs(*data.dataset, model); !inputs.ok()) {
    return invalid(
        inputs.error().message, ". The features are ", features_text(data.features),
        std::ranges::any_of(data.features, has_categories) ? ", with an input for each category" : "",
        "; data.exclude can leave some out, and data.label can name several labels");
  }
  const Result<DataLayout> fitted = fit_layout(*data.dataset, model);
  if (fitted.ok()) return data;
  return invalid(fitted.error().message, ". The labels are ", data.labels, "; data.label can name several");
}

// Data that is named as both may still have a part for each.
bool evaluates_on_training_data(const Job& job, DataCache* cache, const Model& model) {
  std::error_code ignored;
  if (job.evaluation.data != job.simulation.data &&
      !std::filesystem::equivalent(job.evaluation.data, job.simulation.data, ignored))
    return false;
  const auto origin_of = [&](DataPart part) {
    const Result<LoadedData> data = load_through(
        cache, {.source = job.evaluation.data, .options = job.data, .part = part, .model = &model});
    return data.ok() ? text(data->dataset->name(), " ", data->labels, " ", data->dataset->size()) : "";
  };
  return origin_of(DataPart::kTrain) == origin_of(DataPart::kTest);
}

// Well-known data has no names of classes or columns to give.
bool may_describe(const Job& job, const std::string& source) {
  return !source.empty() && (!is_named_data(source) || job.data.standardize);
}

// With no training data to go by. `evaluation` may be empty.
Status describe_by_keys(const Job& job, SharedDatasets evaluation, std::shared_ptr<const Model>& model) {
  if (job.format > 1 || job.has("data.mean")) {
    auto described = std::make_shared<Model>(*model);
    RP_TRY(remember_listed_features(*described, job.data));
    remember_image_size(*described, job.data);
    model = std::move(described);
  }
  RP_TRY(standardize_for(job, evaluation, model));
  const bool lacks_inputs = job.data.standardize && model->data.input_scales.empty();
  if (!lacks_inputs && (!job.data.standardize_targets || !model->data.target_scale.empty())) return {};
  return invalid(job.location_of(lacks_inputs ? "data.standardize" : "data.standardize_targets"),
                 is_described_publicly(job)
                     ? " may not measure the training data of a job with [privacy]; give "
                       "evaluation.data that is apart from it"
                     : " needs examples to measure; give simulation.data or evaluation.data",
                 ", or the result of a statistics job as data.statistics, or state the scale, as in ",
                 lacks_inputs ? "data.mean = [40, 0.5] and data.deviation = [12, 0.1]"
                              : "data.target_mean = 2000 and data.target_deviation = 500");
}

}  // namespace

Result<LoadedData> adopt_data(const Job& job, const DataOrigin& origin, DataPart part,
                              std::shared_ptr<const Model>& model) {
  LoadedData data = RP_TRY(load_fitting(job, origin.cache,
                                        {.source = origin.source,
                                         .options = job.data,
                                         .part = part,
                                         .model = model.get(),
                                         .table = origin.table}));
  if (!data.classes.empty() || !data.features.empty() || data.image || !data.pixels.empty() ||
      !data.text_column.empty()) {
    auto described = std::make_shared<Model>(*model);
    RP_TRY(remember(*described, data, job.data));
    model = std::move(described);
  }
  RP_TRY(standardize_for(job, {&data.dataset, 1}, model));
  return data;
}

Status standardize_for(const Job& job, SharedDatasets datasets, std::shared_ptr<const Model>& model) {
  const bool measures_inputs = job.data.standardize && !job.has("data.mean") && !datasets.empty();
  const bool measures_targets =
      job.data.standardize_targets && !job.has("data.target_mean") && !datasets.empty();
  if (!measures_inputs && !measures_targets && !job.has("data.mean") && !job.has("data.target_mean"))
    return {};
  std::vector<std::shared_ptr<const Dataset>> evaluated;
  for (size_t i = 0; (measures_inputs || measures_targets) && i < datasets.size(); ++i) {
    evaluated.push_back(RP_TRY(as_evaluated(datasets[i], *model, RP_TRY(transforms_of(job, *model)))));
    if (datasets[i]->size() > 0) RP_TRY(check_examples(*evaluated.back(), *model));
  }
  auto scaled = std::make_shared<Model>(*model);
  if (job.has("data.mean")) RP_TRY(take_stated_scale(*scaled, job.data).within(job.location_of("data.mean")));
  if (job.has("data.target_mean"))
    RP_TRY(take_stated_target_scale(*scaled, job.data).within(job.location_of("data.target_mean")));
  if (measures_inputs)
    RP_TRY(standardize(*scaled, evaluated, job.data).within(job.location_of("data.standardize")));
  if (measures_targets)
    RP_TRY(standardize_targets(*scaled, evaluated).within(job.location_of("data.standardize_targets")));
  model = std::move(scaled);
  return {};
}

Status describe_publicly(const Job& job, const DataOrigin& origin, SharedDatasets evaluation,
                         std::shared_ptr<const Model>& model) {
  if (!evaluation.empty() || !may_describe(job, origin.source) ||
      (!origin.table && evaluates_on_training_data(job, origin.cache, *model)))
    return describe_by_keys(job, evaluation, model);
  RP_TRY(adopt_data(job, origin, DataPart::kTest, model));
  return {};
}

Result<LoadedData> load_private_data(const Job& job, const DataOrigin& origin,
                                     std::shared_ptr<const Model>& model) {
  LoadedData data = RP_TRY(load_fitting(job, origin.cache,
                                        {.source = origin.source,
                                         .options = job.data,
                                         .model = model.get(),
                                         .is_private = true,
                                         .table = origin.table}));
  // A first row of numbers may be a device's example, even if it was taken for a header.
  const auto is_name = [](const Feature& feature) {
    return feature.name.find_first_not_of("0123456789+-.,eE ") != std::string::npos;
  };
  const bool has_header = std::ranges::any_of(data.features, is_name);
  if (!has_header || std::ranges::any_of(data.features, has_categories) || !model->data.features.empty())
    return data;
  auto described = std::make_shared<Model>(*model);
  RP_TRY(remember(*described, {.features = data.features, .label_columns = data.label_columns}, job.data));
  model = std::move(described);
  return data;
}

Status describe_for_serving(const Job& job, std::shared_ptr<const Model>& model) {
  if (is_described_publicly(job)) {
    RP_TRY(describe_publicly(job, {job.evaluation.data}, {}, model));
    // A server need not have that data.
    if (may_describe(job, job.simulation.data))
      static_cast<void>(load_private_data(job, {job.simulation.data}, model));
    return {};
  }
  if (may_describe(job, job.simulation.data) &&
      adopt_data(job, {job.simulation.data}, DataPart::kTrain, model).ok())
    return {};
  const bool has_said_all = !job.simulation.data.empty() && !may_describe(job, job.simulation.data);
  if (has_said_all || !may_describe(job, job.evaluation.data)) return describe_by_keys(job, {}, model);
  RP_TRY(adopt_data(job, {job.evaluation.data}, DataPart::kTest, model));
  return {};
}

Result<std::shared_ptr<const Dataset>> checked_examples(const Job& job,
                                                        std::shared_ptr<const Dataset> dataset,
                                                        Trainer& trainer) {
  dataset = RP_TRY(as_evaluated(dataset, trainer.model(), RP_TRY(transforms_of(job, trainer.model()))));
  RP_TRY(check_examples_by_trial(trainer, {&dataset, 1}));
  return dataset;
}

Result<LoadedData> load_evaluation_data(const Job& job, Trainer& trainer) {
  LoadedData data = RP_TRY(load_data({.source = job.evaluation.data,
                                      .options = job.data,
                                      .part = DataPart::kTest,
                                      .model = &trainer.model()}));
  data.dataset = RP_TRY(checked_examples(job, data.dataset, trainer));
  return data;
}

}  // namespace redpoll
