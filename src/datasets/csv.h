// Tables as examples: one row each, with its label in one of the columns.
#pragma once

#include <string>

#include "datasets/request.h"

namespace redpoll {

constexpr size_t kMaxCategories = 1000;  // of one column

/// Features are float32. Labels are int64 if all are names or whole numbers, and float32 if not. `name` is
/// the file's, for messages.
Result<LoadedData> read_csv(std::string content, const std::string& name, const DataRequest& request);

}  // namespace redpoll
