#include "federation/job_data.h"

#include <algorithm>

#include "data/fit.h"
#include "datasets/description.h"
#include "device/trial.h"
#include "federation/job_setup.h"

namespace redpoll {
namespace {

// Categories widen a table, which the plain message would leave the user to work out.
Status check_width(const Job& job, const LoadedData& data, const Model& model) {
  const auto is_category = [](const Feature& feature) { return !feature.categories.empty(); };
  if (transforms_of(job) || std::ranges::none_of(data.features, is_category)) return {};
  const Result<DataLayout> fitted = fit_layout(*data.dataset, model);
  if (fitted.ok()) return {};
  return invalid(fitted.error().message, ". The features are ", features_text(data.features),
                 ", with an input for each category; data.features can leave some out");
}

}  // namespace

Result<LoadedData> adopt_data(const Job& job, const std::string& source, const std::string& part,
                              std::shared_ptr<const Model>& model) {
  LoadedData data =
      RP_TRY(load_data({.source = source, .options = job.data, .part = part, .model = model.get()}));
  RP_TRY(check_width(job, data, *model));
  if (!data.classes.empty() || !data.features.empty()) {
    auto described = std::make_shared<Model>(*model);
    RP_TRY(remember(*described, data));
    model = std::move(described);
  }
  RP_TRY(standardize_for(job, {&data.dataset, 1}, model));
  return data;
}

Status standardize_for(const Job& job, SharedDatasets datasets, std::shared_ptr<const Model>& model) {
  if (!job.data.standardize) return {};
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
