// The JSON of the LEAF benchmark: {"user_data": {"USER": {"x": [...], "y": [...]}, ...}, ...}
#pragma once

#include <string>
#include <vector>

#include "host/readers/files/input_file.h"
#include "host/readers/request.h"

namespace redpoll {

/// An example is numbers, in lists to any depth; or a text whose label is the next character. The characters
/// are then the classes, and number the inputs too.
Result<LoadedData> read_leaf(const std::vector<std::string>& paths, const std::string& name,
                             const DataRequest& request);
Result<LoadedData> read_leaf(InputFile& file, const DataRequest& request);

}  // namespace redpoll
