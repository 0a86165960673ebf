#include "federation/job_data.h"

#include <algorithm>
#include <filesystem>

#include "data/batches.h"
#include "data/fit.h"
#include "datasets/description.h"
#include "device/trial.h"
#include "federation/job_setup.h"

namespace redpoll {
namespace {

bool has_categories(const Feature& feature) { return !feature.categories.empty(); }

// Categories widen a table, which the plain message would leave the user to work out.
Status check_width(const Job& job, const LoadedData& data, const Model& model) {
  if (transforms_of(job) || std::ranges::none_of(data.features, has_categories)) return {};
  const Result<DataLayout> fitted = fit_layout(*data.dataset, model);
  if (fitted.ok()) return {};
  return invalid(fitted.error().message, ". The features are ", features_text(data.features),
                 ", with an input for each category; data.features can leave some out");
}

Result<LoadedData> load_fitting(const Job& job, DataRequest request) {
  const Model& model = *request.model;
  LoadedData data = RP_TRY(load_data(std::move(request)));
  RP_TRY(check_width(job, data, model));
  return data;
}

// Data that is named as both may still have a part for each.
bool evaluates_on_training_data(const Job& job, const Model& model) {
  std::error_code ignored;
  if (job.evaluation.data != job.simulation.data &&
      !std::filesystem::equivalent(job.evaluation.data, job.simulation.data, ignored))
    return false;
  const auto origin_of = [&](const char* part) {
    const Result<LoadedData> data =
        load_data({.source = job.evaluation.data, .options = job.data, .part = part, .model = &model});
    return data.ok() ? text(data->dataset->name(), " ", data->labels, " ", data->dataset->size()) : "";
  };
  return origin_of("train") == origin_of("test");
}

// Well-known data has no names of classes or columns to give.
bool may_describe(const Job& job, const std::string& source) {
  return !source.empty() && (!is_named_data(source) || job.data.standardize);
}

// With no data to go by.
Status describe_by_keys(const Job& job, std::shared_ptr<const Model>& model) {
  if (is_described_publicly(job) || job.has("data.mean")) {
    auto described = std::make_shared<Model>(*model);
    remember_listed_features(*described, job.data);
    model = std::move(described);
  }
  RP_TRY(standardize_for(job, {}, model));
  if (!job.data.standardize || !model->data.input_scales.empty()) return {};
  return invalid(job.place_of("data.standardize"),
                 is_described_publicly(job)
                     ? " may not measure the training data of a job with [privacy]; give "
                       "evaluation.data that is apart from it"
                     : " needs examples to measure; give simulation.data or evaluation.data",
                 ", or state the scale, as in data.mean = [40, 0.5] and data.deviation = [12, 0.1]");
}

}  // namespace

Result<LoadedData> adopt_data(const Job& job, const std::string& source, const std::string& part,
                              std::shared_ptr<const Model>& model) {
  LoadedData data =
      RP_TRY(load_fitting(job, {.source = source, .options = job.data, .part = part, .model = model.get()}));
  if (!data.classes.empty() || !data.features.empty() || data.image || !data.pixels.empty()) {
    auto described = std::make_shared<Model>(*model);
    RP_TRY(remember(*described, data));
    model = std::move(described);
  }
  RP_TRY(standardize_for(job, {&data.dataset, 1}, model));
  return data;
}

Status standardize_for(const Job& job, SharedDatasets datasets, std::shared_ptr<const Model>& model) {
  if (job.has("data.mean")) {
    auto scaled = std::make_shared<Model>(*model);
    RP_TRY(take_stated_scale(*scaled, job.data).within(job.place_of("data.mean")));
    const Shape batch = example_batch(*scaled, 1)[0];
    if (!batch.empty() &&
        normalisation_run(ShapeView(batch).subspan(1), std::ssize(scaled->data.input_scale(0).mean)) == 0) {
      return invalid(job.place_of("data.mean"), " makes ", scaled->data.input_scale(0).mean.size(),
                     " means, which do not suit the model's input of shape ", ShapeView(batch).subspan(1));
    }
    model = std::move(scaled);
    return {};
  }
  if (!job.data.standardize || datasets.empty()) return {};
  std::vector<std::shared_ptr<const Dataset>> evaluated;
  for (const std::shared_ptr<const Dataset>& dataset : datasets) {
    evaluated.push_back(RP_TRY(as_evaluated(dataset, *model, transforms_of(job))));
    if (dataset->size() > 0) RP_TRY(check_examples(*evaluated.back(), *model));
  }
  auto scaled = std::make_shared<Model>(*model);
  RP_TRY(standardize(*scaled, evaluated).within(job.place_of("data.standardize")));
  model = std::move(scaled);
  return {};
}

Status describe_publicly(const Job& job, SharedDatasets evaluation, std::shared_ptr<const Model>& model) {
  if (!evaluation.empty()) {
    if (job.data.standardize && !job.has("data.mean")) RP_TRY(standardize_for(job, evaluation, model));
  } else if (may_describe(job, job.evaluation.data) && !evaluates_on_training_data(job, *model)) {
    RP_TRY(adopt_data(job, job.evaluation.data, "test", model));
    return {};
  }
  return describe_by_keys(job, model);
}

Result<LoadedData> load_private_data(const Job& job, std::shared_ptr<const Model>& model) {
  LoadedData data = RP_TRY(load_fitting(
      job, {.source = job.simulation.data, .options = job.data, .model = model.get(), .is_private = true}));
  // A first row of numbers may be a device's example, even if it was taken for a header.
  const auto is_word = [](const Feature& feature) {
    return feature.name.find_first_not_of("0123456789+-.,eE ") != std::string::npos;
  };
  const bool has_header = std::ranges::any_of(data.features, is_word);
  if (!has_header || std::ranges::any_of(data.features, has_categories) || !model->data.features.empty())
    return data;
  auto described = std::make_shared<Model>(*model);
  RP_TRY(remember(*described, {.dataset = data.dataset, .features = data.features}));
  model = std::move(described);
  return data;
}

Status describe_for_serving(const Job& job, std::shared_ptr<const Model>& model) {
  if (is_described_publicly(job)) {
    RP_TRY(describe_publicly(job, {}, model));
    // A server need not have that data.
    if (may_describe(job, job.simulation.data)) static_cast<void>(load_private_data(job, model));
    return {};
  }
  if (may_describe(job, job.simulation.data) && adopt_data(job, job.simulation.data, "train", model).ok())
    return {};
  const bool has_said_all = !job.simulation.data.empty() && !may_describe(job, job.simulation.data);
  if (has_said_all || !may_describe(job, job.evaluation.data)) return describe_by_keys(job, model);
  RP_TRY(adopt_data(job, job.evaluation.data, "test", model));
  return {};
}

Result<std::shared_ptr<const Dataset>> checked_examples(const Job& job,
                                                        std::shared_ptr<const Dataset> dataset,
                                                        Trainer& trainer) {
  dataset = RP_TRY(as_evaluated(dataset, trainer.model(), transforms_of(job)));
  RP_TRY(check_examples_by_trial(trainer, {&dataset, 1}));
  return dataset;
}

Result<LoadedData> load_evaluation_data(const Job& job, Trainer& trainer) {
  LoadedData data = RP_TRY(load_data(
      {.source = job.evaluation.data, .options = job.data, .part = "test", .model = &trainer.model()}));
  data.dataset = RP_TRY(checked_examples(job, data.dataset, trainer));
  return data;
}

}  // namespace redpoll
