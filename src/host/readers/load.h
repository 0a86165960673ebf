// From the name that a user gives to a data set.
#pragma once

#include "host/readers/request.h"

namespace redpoll {

/// Errors name the file, and the line and column where there are any. An empty data set is an error.
Result<LoadedData> load_data(const DataRequest& request);

}  // namespace redpoll
