// The parts of a data set, such as its training and its test data, as the names of folders and arrays tell
// them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "host/readers/files/folders.h"
#include "host/readers/request.h"

namespace redpoll {

/// The part that one word in lower case names, such as "training" or "val".
std::optional<DataPart> part_named(std::string_view word);

struct PartFolder {
  std::string name;
  DataPart part = DataPart::kTrain;
};

/// Those of its folders that are parts, and not classes or devices.
Result<std::vector<PartFolder>> find_parts(const Listing& folder);

/// The one of `parts` that the request asks for; an error if there is none, or several.
Result<std::string> choose_part(const Listing& folder, const std::vector<PartFolder>& parts,
                                const DataRequest& request);

}  // namespace redpoll
