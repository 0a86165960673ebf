#include "host/statistics/sums_model.h"

#include <algorithm>

#include "device/algorithms/statistics.h"
#include "device/data/gap_marks.h"
#include "engine/model/validate.h"
#include "host/job/statistics_columns.h"

namespace redpoll {
namespace {

TensorSpec batch_of_floats(const Shape& example) {
  TensorSpec spec{.shape = {Size{.symbol = 0}}};
  for (const int64_t length : example) spec.shape.push_back({length});
  return spec;
}

}  // namespace

Result<Model> statistics_model(const Job& job) {
  Model model{.name = "statistics",
              .data = description_to_measure(job, RP_TRY(measured_columns(job))),
              .metadata = {{kStatisticsKey, "1"}}};
  if (!job.data.classes.empty() && !model.data.features.empty()) model.metadata[kCountsClassesKey] = "1";
  const StatisticsLayout layout = statistics_layout(model.data, job.statistics.bins);
  const int64_t count = std::ssize(layout.factors);
  model.state.push_back({.name = kStatisticsSums, .value = Tensor(DType::kFloat32, {count})});

  Shape example = measured_shape(job);
  if (example.empty()) example = {static_cast<int64_t>(layout.positions)};
  Program& program = model.training;
  program.symbols = {{.name = "batch"}};
  program.inputs = {{InputRole::kState, kStatisticsSums, {0}, {.shape = {Size{count}}}},
                    {InputRole::kData, "input", {1}, batch_of_floats(example)}};
  if (layout.columns.back().is_target)
    program.inputs.push_back({InputRole::kTarget, "target", {2}, batch_of_floats({})});
  const ValueRef total{static_cast<int32_t>(program.inputs.size())};
  program.operations = {{.op = "aten.sum.default", .arguments = {{"", {ValueRef{0}}}}, .results = {total}}};
  program.outputs = {{OutputRole::kLoss, "loss", total, {}}};
  RP_TRY(validate(model).within(job.location_of("statistics")));
  return model;
}

Result<std::shared_ptr<const Dataset>> labelled_for_split(const Job& job,
                                                          std::shared_ptr<const Dataset> dataset) {
  const int64_t classes = std::ssize(job.data.classes);
  const Shape& row = dataset->layout().columns[0].shape;
  if (!job.statistics.is_on || !measured_shape(job).empty() || classes == 0 || element_count(row) < classes)
    return dataset;
  const Tensor inputs = RP_TRY(read_column(*dataset, 0, DType::kFloat32));
  Tensor labels(DType::kInt64, {dataset->size()});
  const float* end = inputs.as<float>().data();
  for (int64_t& label : labels.as<int64_t>()) {
    end += element_count(row);
    label = std::find(end - classes, end, 1.0F) - (end - classes);
  }
  return dataset_in_memory({.name = dataset->name(), .data = {{labels}}, .targets = {{labels}}});
}

}  // namespace redpoll
