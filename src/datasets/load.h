// From the name that a user gives to a data set.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/result.h"
#include "data/dataset.h"
#include "datasets/csv.h"

namespace redpoll {

struct DataRequest {
  /// "fashion-mnist:train" or ":test"; a CSV file; an IDX file of images; or a folder of IDX files, with
  /// ":train" or ":test" after it if need be.
  std::string source;
  TableOptions table;
  std::string default_part = "train";  // of a folder
  bool labels_optional = false;        // an IDX file without its labels is read all the same
};

struct LoadedData {
  std::shared_ptr<const Dataset> dataset;
  std::string format;  // "idx" or "csv"
  std::string labels;  // where they came from: a file or a column; empty if there are none
  std::vector<std::string> feature_names;
};

/// Whether `source` names a well-known data set, and not a path.
bool is_named_data(const std::string& source);

/// Errors name the file, and the line and column where there are any. An empty data set is an error.
Result<LoadedData> load_data(const DataRequest& request);

}  // namespace redpoll
