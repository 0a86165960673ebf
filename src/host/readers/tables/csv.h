// Tables as examples: one row each, with its labels among the columns.
#pragma once

#include <string>

#include "host/readers/request.h"

namespace redpoll {

/// `name` is the file's, for messages.
Result<LoadedData> read_csv(std::string content, const std::string& name, const DataRequest& request);

}  // namespace redpoll
