// Giving a model the scales of its inputs and targets: measured, or as the job states them.
#pragma once

#include <memory>
#include <span>

#include "device/data/dataset.h"
#include "engine/model/model.h"
#include "host/job/data_options.h"

namespace redpoll {

using SharedDatasets = std::span<const std::shared_ptr<const Dataset>>;

/// Measures the mean and deviation of each feature or channel, unless the model has some. That is done for
/// each float input of a table, and else for the first input. Categories stay 0 and 1, and times as they are.
Status standardize(Model& model, SharedDatasets datasets, const DataOptions& options);

/// The same for the first target.
Status standardize_targets(Model& model, SharedDatasets datasets);

/// `data.mean` and `data.deviation`, in place of any that the model has.
Status take_stated_scale(Model& model, const DataOptions& options);

/// `data.target_mean` and `data.target_deviation`, likewise.
Status take_stated_target_scale(Model& model, const DataOptions& options);

}  // namespace redpoll
