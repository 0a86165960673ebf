// Weights are only right for data that is prepared as it was in their training, so `initial_weights` brings
// its file's description of the data along.
#pragma once

#include "engine/model/model.h"
#include "host/job/job.h"

namespace redpoll {

/// Gives the model `theirs`, the description in the file of the job's `initial_weights`. Refuses a job or a
/// model that would read the data in another way.
Status inherit_description(const Job& job, const DataDescription& theirs, Model& model);

}  // namespace redpoll
