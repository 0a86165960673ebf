// Where a .redpoll file keeps the parts of a DataDescription.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "engine/model/model.h"

namespace redpoll {

/// The fields of the file that hold a description. What has no field of its own is JSON among the metadata.
struct StoredDescription {
  std::vector<std::string> classes;
  std::vector<float> mean;  // of the first input
  std::vector<float> deviation;
  std::map<std::string, std::string> metadata;  // the model's own, too
};

StoredDescription stored_description(const Model& model);

/// Sets the model's description and metadata.
Status restore_description(StoredDescription stored, Model& model);

/// Whether a reader that knows only the fields, and the columns' names and categories, would train wrongly.
bool needs_whole_description(const DataDescription& description);

}  // namespace redpoll
