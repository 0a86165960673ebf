// A job's data: reading it for the model, describing it in the model, and advice on it.
#pragma once

#include <memory>

#include "engine/runtime/trainer.h"
#include "host/job/job.h"
#include "host/readers/load.h"
#include "host/readers/scales.h"

namespace redpoll {

class DataCache;

/// A name that `load_data` takes; or a table in memory, and what messages call it.
struct DataOrigin {
  std::string source;  // empty if there is no data
  std::shared_ptr<const TypedTable> table;
  DataCache* cache = nullptr;
};

/// Reads data as the job's `[data]` says, and replaces the model by one that remembers its classes and
/// columns, and any scaling that the job asks for.
Result<LoadedData> adopt_data(const Job& job, const DataOrigin& origin, DataPart part,
                              std::shared_ptr<const Model>& model);

/// Only the scaling, for data that is already loaded.
Status standardize_for(const Job& job, SharedDatasets datasets, std::shared_ptr<const Model>& model);

/// Whether the model may learn nothing of how to read data from the training data. A private job that release
/// 0.1.0 began goes on with the model that it has.
inline bool is_described_publicly(const Job& job) { return job.privacy.is_on && job.format > 1; }

/// For such a job: replaces the model by one with the classes, columns and normalisation of the job's
/// keys, the model itself and the evaluation data, and of nothing else. `evaluation` is what is already
/// loaded of that data; if it is empty, `origin` is read.
Status describe_publicly(const Job& job, const DataOrigin& origin, SharedDatasets evaluation,
                         std::shared_ptr<const Model>& model);

/// Reads the training data for a model that was so described, which learns no more from it than the names in
/// the header of a table of numbers. Those are the same whoever's rows are below them.
Result<LoadedData> load_private_data(const Job& job, const DataOrigin& origin,
                                     std::shared_ptr<const Model>& model);

/// Describes the model as a simulation would, as far as the data for that is available.
Status describe_for_serving(const Job& job, std::shared_ptr<const Model>& model);

/// The examples as the job's transforms leave them in evaluation, each checked against the trainer's model.
Result<std::shared_ptr<const Dataset>> checked_examples(const Job& job,
                                                        std::shared_ptr<const Dataset> dataset,
                                                        Trainer& trainer);

/// `evaluation.data`, read as the trainer's model remembers, and then as `checked_examples` gives it.
Result<LoadedData> load_evaluation_data(const Job& job, Trainer& trainer);

/// Gives the model `theirs`, the description in the file of the job's `initial_weights`. Refuses a job or a
/// model that would read the data in another way, since weights are only right for data that is prepared as
/// it was in their training.
Status inherit_description(const Job& job, const DataDescription& theirs, Model& model);

/// A sentence on each feature that looks like an id, and on inputs and targets that need scaling, judged on a
/// sample. The data sets are as the model's transforms leave them.
Result<std::vector<std::string>> advice_on_data(const Model& model, SharedDatasets datasets);

}  // namespace redpoll
