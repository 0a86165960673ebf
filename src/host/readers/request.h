// What each reader of data is asked, and what it gives.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "device/data/dataset.h"
#include "engine/model/model.h"
#include "host/job/data_options.h"

namespace redpoll {

struct DataRequest {
  /// A file, a folder or "fashion-mnist", with ":train" or ":test" after it if need be.
  std::string source;
  DataOptions options;
  std::string part = "train";    // of a source that has several, unless it names one
  bool names_part = false;       // so a source without that part is refused, and not taken whole
  bool labels_optional = false;  // arrays without labels are read all the same
  /// Labels are neither needed nor read, and no example is left out.
  bool for_prediction = false;
  const Model* model = nullptr;  // whose classes, columns and image size the data is to follow
  /// False on a real device, which may not choose an order of classes or categories: others would choose
  /// another.
  bool may_choose_order = true;
  /// The training data of a job with `[privacy]`. It chooses no classes or categories, no message quotes its
  /// words, and it gives no warnings. An example whose label is none of the classes is left out.
  bool is_private = false;

  /// Training data must have the job's column of devices. Other data need not.
  bool needs_devices() const { return may_choose_order && part == "train"; }
};

/// Whose the examples are, if the data says.
struct Owners {
  std::vector<std::string> ids;  // shorter ones first, and then in the order of their bytes
  std::vector<int32_t> of_row;
};

struct LoadedData {
  std::shared_ptr<const Dataset> dataset;
  std::string format;                // such as "csv"
  std::string labels;                // where they came from: a file, column or array; empty if there are none
  std::vector<std::string> classes;  // in label order; empty if labels are plain numbers
  std::vector<Feature> features;     // of a table
  std::vector<std::string> label_columns;  // their names, in a table with a header
  std::optional<ImageSize> image;          // that images were scaled to
  std::vector<bool> pixels;                // as in DataDescription
  std::vector<std::string> sources;        // the path of each image, for prediction
  Owners owners;
  std::vector<std::pair<std::string, std::string>> facts;  // what else was understood, for `inspect`
  int64_t filled_cells = 0;                                // these two are of a table with gaps
  int64_t rows_left_out = 0;
  std::vector<std::string> warnings;
};

}  // namespace redpoll
