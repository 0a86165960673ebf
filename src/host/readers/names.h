// The names of classes and devices in users' files.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "device/data/tables/names.h"
#include "device/data/tables/unicode.h"
#include "host/readers/request.h"

namespace redpoll {

/// From `of_row`, which has numbers of `names`.
Owners owners_from(Names names, std::vector<int32_t> of_row);

/// In the order of `data.classes`, or of the model's, if either has one.
struct ClassNames : Classes {
  explicit ClassNames(const DataRequest& request);
};

}  // namespace redpoll
