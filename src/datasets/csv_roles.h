// The part that each column of a table plays.
#pragma once

#include <optional>
#include <vector>

#include "datasets/csv_columns.h"
#include "datasets/request.h"

namespace redpoll {

struct FeatureColumn {
  size_t column = 0;
  /// Absent if the cells are to show whether it is a category.
  std::optional<bool> is_category;
  Feature feature;  // with its categories, if the job or the model has them
};

struct Roles {
  size_t label = 0;
  std::optional<size_t> device;
  std::vector<FeatureColumn> features;
};

/// As the job says; else as the model remembers; else every column that is left is a feature.
Result<Roles> assign_roles(const Columns& columns, const DataRequest& request);

}  // namespace redpoll
