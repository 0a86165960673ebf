// Which of some named arrays are the inputs, the labels and the devices.
#pragma once

#include <string>
#include <vector>

#include "host/readers/arrays/npy.h"
#include "host/readers/request.h"

namespace redpoll {

struct ArraySource {
  std::string path;
  std::string format;
  std::vector<NamedArray> arrays;
  std::string input;  // the array that the user named, if any; the others lie beside it
};

Result<LoadedData> examples_in(const ArraySource& source, const DataRequest& request);

/// The place of each label among the classes, which `data` gets. Empty if the labels are their own places.
Result<std::optional<Tensor>> number_classes(const StoredArray& labels, const DataRequest& request,
                                             LoadedData& data);

/// Fails if the request names a part, and `name`, of an array or a file, has no word for that part.
Status check_part(const std::string& name, const DataRequest& request);

}  // namespace redpoll
