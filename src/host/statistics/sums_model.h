// A statistics job's model, which carries the columns to the devices and their sums back.
#pragma once

#include "device/data/dataset.h"
#include "host/job/job.h"

namespace redpoll {

/// Its one parameter holds the sums, and starts as zeros. Its program takes the examples, so that they are
/// read and checked as for any model, and is never run.
Result<Model> statistics_model(const Job& job);

/// What a simulation splits by. The label of a measured table is a feature, so this has it as a target again.
/// Any other data set is returned as it is.
Result<std::shared_ptr<const Dataset>> labelled_for_split(const Job& job,
                                                          std::shared_ptr<const Dataset> dataset);

}  // namespace redpoll
