// What `redpoll inspect` says of data.
#pragma once

#include "cli/arguments.h"
#include "host/readers/request.h"

namespace redpoll {

Result<Report> describe_data(const LoadedData& data);

}  // namespace redpoll
