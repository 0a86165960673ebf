// Weights mean nothing apart from the way in which their data was read, so that comes with them.
#pragma once

#include "engine/model/model.h"
#include "host/job/job.h"

namespace redpoll {

/// Gives the model `theirs`, the description in the file of the job's `initial_weights`. Refuses a job or a
/// model that would read the data in another way.
Status inherit_description(const Job& job, const DataDescription& theirs, Model& model);

}  // namespace redpoll
