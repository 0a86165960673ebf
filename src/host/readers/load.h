// From the name that a user gives to a data set.
#pragma once

#include <string>

#include "datasets/request.h"

namespace redpoll {

/// Whether `source` names a well-known data set, and not a path.
bool is_named_data(const std::string& source);

/// Errors name the file, and the line and column where there are any. An empty data set is an error.
Result<LoadedData> load_data(const DataRequest& request);

}  // namespace redpoll
