// A statistics job's model, which carries the columns to the devices and their sums back.
#pragma once

#include "engine/model/model.h"
#include "host/job/job.h"

namespace redpoll {

/// Its one parameter holds the sums, and starts as zeros. Its program takes the examples, so that they are
/// read and checked as for any model, and is never run.
Result<Model> statistics_model(const Job& job);

}  // namespace redpoll
