// Which columns of a table are the features, the labels and the device.
#pragma once

#include <optional>
#include <vector>

#include "device/data/tables/table_features.h"
#include "host/readers/request.h"
#include "host/readers/tables/csv_columns.h"

namespace redpoll {

struct Roles {
  std::vector<size_t> labels;  // none for prediction, or for a model that takes no target
  std::optional<size_t> device;
  std::vector<FeatureSource> features;
  std::vector<size_t> undecided;  // indices in `features` of those whose cells are to show their kind
};

/// As the job says; else as the model remembers; else by the names of the model's inputs; else every column
/// that is left is a feature.
Result<Roles> assign_roles(const Columns& columns, const DataRequest& request);

}  // namespace redpoll
