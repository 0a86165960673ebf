// A job's data, read for its model.
#pragma once

#include <memory>
#include <span>

#include "datasets/load.h"
#include "federation/job.h"
#include "runtime/trainer.h"

namespace redpoll {

using SharedDatasets = std::span<const std::shared_ptr<const Dataset>>;

/// Reads data as the job's `[data]` says, and replaces the model by one that remembers its classes and
/// columns, and any normalisation that the job asks for. `part` is "train" or "test".
Result<LoadedData> adopt_data(const Job& job, const std::string& source, const std::string& part,
                              std::shared_ptr<const Model>& model);

/// The last of those alone, for data that is at hand.
Status standardize_for(const Job& job, SharedDatasets datasets, std::shared_ptr<const Model>& model);

/// The examples as the job's transforms leave them in evaluation, each checked against the trainer's model.
Result<std::shared_ptr<const Dataset>> checked_examples(const Job& job,
                                                        std::shared_ptr<const Dataset> dataset,
                                                        Trainer& trainer);

/// `evaluation.data`, read as the trainer's model remembers, and then as `checked_examples` gives it.
Result<LoadedData> load_evaluation_data(const Job& job, Trainer& trainer);

}  // namespace redpoll
