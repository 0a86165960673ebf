// What `redpoll check` points out in data that a job can read, but would learn badly from.
#pragma once

#include <string>
#include <vector>

#include "host/readers/scales.h"

namespace redpoll {

/// A sentence on each feature that looks like an id, and on inputs and targets that need scaling, judged on a
/// sample. The data sets are as the model's transforms leave them.
Result<std::vector<std::string>> advice_on_data(const Model& model, SharedDatasets datasets);

}  // namespace redpoll
