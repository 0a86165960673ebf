// From a job's keys to the model, data and training that they describe.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/result.h"
#include "device/task/task.h"
#include "engine/model/model.h"
#include "host/coordinator/strategy.h"
#include "host/job/job.h"

namespace redpoll {

/// The job's model, or `given` instead, with the job's `loss`, `trainable`, `private`, `initial_weights`
/// and what `[data]` says of classes, pixels and transforms. It has a loss, something to train, and finite
/// weights.
Result<std::shared_ptr<const Model>> prepare_model(const Job& job, std::optional<Model> given = {},
                                                   const Strategy* strategy = nullptr);

/// `[local]`, with its batches fitted to the model.
Result<LocalTraining> local_training(const Job& job, const Model& model);

/// `data.transforms`, or else those that the model remembers.
Result<BatchTransform> transforms_of(const Job& job, const Model& model);

/// What to tell the user, if this many examples end in a batch that is too short for the model.
std::optional<std::string> short_batch_warning(const Batching& batching, int64_t examples);

}  // namespace redpoll
