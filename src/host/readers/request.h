// What each reader of data is asked, and what it gives.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "device/data/dataset.h"
#include "device/data/tables/names.h"
#include "host/job/data_options.h"

namespace redpoll {

class TypedTable;

/// A part of a data set. A request is for the training or the test data; validation data and then unlabelled
/// data may stand in for the test data.
enum class DataPart : uint8_t { kTrain, kTest, kValidation, kUnlabelled };

struct DataRequest {
  /// A file, a folder or "fashion-mnist", with ":train" or ":test" after it if need be.
  std::string source;
  DataOptions options;
  DataPart part = DataPart::kTrain;  // of a source that has several, unless it names one
  bool names_part = false;           // so a source without that part is refused, and not taken whole
  bool labels_optional = false;      // arrays without labels are read all the same
  /// Labels are neither needed nor read, and no example is left out.
  bool for_prediction = false;
  const Model* model = nullptr;  // whose classes, columns and image size the data is to follow
  /// False on a real device, which may not choose an order of classes or categories: others would choose
  /// another.
  bool may_choose_order = true;
  /// The training data of a job with `[privacy]`. It chooses no classes or categories, no message quotes its
  /// cells, and it gives no warnings. An example whose label is none of the classes is left out.
  bool is_private = false;
  std::shared_ptr<const TypedTable> table;  // if there is one, it is read, and `source` is only its name

  bool is_for_training() const { return part == DataPart::kTrain; }
  const char* part_name() const { return is_for_training() ? "train" : "test"; }
  /// Whether this part of a source could be the one that is asked for.
  bool accepts(DataPart found) const { return (found == DataPart::kTrain) == is_for_training(); }
  Error no_such_part() const { return {ErrorKind::kNotFound, text("it has no part ", quote(part_name()))}; }

  /// The job's training data must have each column that its keys name. Other data need not.
  bool needs_named_columns() const { return may_choose_order && is_for_training() && !for_prediction; }
  /// False for a model that computes its loss from its inputs alone.
  bool takes_targets() const {
    return model == nullptr || !has_loss(*model) || !target_inputs(*model).empty();
  }
  bool reads_labels() const { return !for_prediction && takes_targets(); }
  /// Whether the values of this data may decide how the model reads all other data.
  bool may_describe_model() const { return may_choose_order && !is_private && !for_prediction; }

  /// The model's description; an empty one if there is no model.
  const DataDescription& known() const {
    static const DataDescription none;
    return model != nullptr ? model->data : none;
  }
  /// Which inputs are pixels, as far as the model or else the job says.
  std::vector<bool> known_pixels() const {
    return known().pixels.empty() ? stated_pixels(options) : known().pixels;
  }
  /// Numbers the classes in the order of `data.classes`, or of the model's, if either has one.
  Classes classes() const {
    return Classes(options.classes.empty() ? known().classes : options.classes,
                   {.may_choose_order = may_choose_order,
                    .is_private = is_private,
                    .merges_case = !options.is_format_1});
  }
};

/// The device that each example belongs to, if the data says.
struct Owners {
  std::vector<std::string> ids;  // shorter ones first, and then in the order of their bytes
  std::vector<int32_t> of_row;   // indices in `ids`
};

/// Takes the device of each example in order.
class OwnersBuilder {
 public:
  void add(std::string_view device) { of_row_.push_back(*devices_.number_of(device)); }
  Owners finish() && {
    const std::vector<int32_t> renumbered = devices_.sort(true);
    for (int32_t& owner : of_row_) owner = renumbered[static_cast<size_t>(owner)];
    return {.ids = devices_.list(), .of_row = std::move(of_row_)};
  }

 private:
  Names devices_;
  std::vector<int32_t> of_row_;
};

/// The rows that examples were made of, counted from 0 as the data is stored. A row may have been left out,
/// and a long text gives several examples.
struct StoredRows {
  int64_t count = 0;
  std::vector<int64_t> of_example;  // it never falls
};

enum class DataFormat : uint8_t {
  kCsv,
  kNpy,
  kNpz,
  kSafetensors,
  kIdx,
  kCifar,
  kLeaf,
  kImages,
  kTexts,
  kJsonLines,
  kParquet
};
constexpr auto choice_names(DataFormat) {
  return std::array{"csv",  "npy",    "npz",   "safetensors", "idx",    "cifar",
                    "leaf", "images", "texts", "jsonl",       "parquet"};
}

/// The examples, and what the reader found out about them.
struct LoadedData {
  std::shared_ptr<const Dataset> dataset;
  std::optional<DataFormat> format;  // absent for data that came from no file
  std::string labels;                // where they came from: a file, column or array; empty if there are none
  std::vector<std::string> classes;  // in label order; empty if labels are plain numbers
  std::vector<Feature> features;     // of a table
  std::vector<std::string> label_columns;  // their names, in a table with a header
  std::string text_column;                 // these two are of a table of texts
  std::string response_column;
  std::optional<ImageSize> image;    // that images were scaled to
  std::vector<bool> pixels;          // as in DataDescription
  std::vector<std::string> sources;  // the path of each image, for prediction
  Owners owners;
  std::optional<StoredRows> stored_rows;  // absent if each row is one example
  bool has_own_order = false;             // of files or users, which another program may list otherwise
  std::vector<std::pair<std::string, std::string>> facts;  // what else was understood, for `inspect`
  int64_t filled_cells = 0;                                // these two are of a table with gaps
  int64_t rows_left_out = 0;
  std::vector<std::string> warnings;

  /// Whether its labels are a column, which a user may need to be told of.
  bool is_table() const {
    return format == DataFormat::kCsv || format == DataFormat::kJsonLines || format == DataFormat::kParquet;
  }
};

}  // namespace redpoll
