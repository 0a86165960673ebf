// The features of a table's rows, gathered and then laid out as a model's inputs.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "device/data/dataset.h"
#include "device/data/tables/table_cells.h"
#include "device/data/tables/table_inputs.h"

namespace redpoll {

/// A column that becomes a feature.
struct FeatureSource {
  size_t column = 0;
  Feature feature;        // without categories, if the cells are to give them
  bool has_scale = true;  // false for a time whose origin and unit are still to be chosen
  /// If only the cells showed that it has categories, the first such cell, described for a message.
  std::string first_text;
};

/// Whose rows they are, which decides what the reader may learn from them.
enum class RowSource : uint8_t {
  kJob,     // the data that describes a model: its means become fills, and its times get their scale
  kDevice,  // a device's own: its means fill gaps that the model has nothing for, and are not kept
  kOther,   // nothing is learnt: private data in a simulation, and examples to predict
};

struct FeatureRules {
  RowSource source = RowSource::kOther;
  DateOrder date_order = DateOrder::kUnknown;  // that the job states
  /// For a job that release 0.1.0 began: inputs are float32, and only an empty cell is a gap among names.
  bool is_format_1 = false;
};

/// Whether a column holds categories, of which a few may look like numbers or dates, as codes do. Otherwise
/// it holds numbers or dates, and its texts are mistakes.
inline bool is_mostly_text(int64_t texts, int64_t others) { return texts > 0 && texts >= 3 * others; }

/// Gives a time the default scale, for when nothing may be measured: one for dates, or one for times of day.
void give_usual_time_scale(Feature& feature, bool is_time_of_day);

/// Takes rows one at a time, and at the end fills their gaps and encodes their categories and times.
class FeatureReader {
 public:
  /// `model` may be null. It and the context must outlive the reader.
  FeatureReader(std::vector<FeatureSource> sources, const Model* model, FeatureRules rules,
                CellContext& context);

  /// The first column whose cell in this row is a gap, if `with_fillable`; or else a gap or an unknown
  /// category that nothing can stand in for, since the model takes it as an integer.
  std::optional<size_t> find_gap(std::span<const Cell> row, bool with_fillable);
  Status add(std::span<const Cell> row);
  void reserve(size_t rows) { values_.reserve(rows * columns_.size()); }

  struct Finished {
    std::vector<Column> inputs;
    std::vector<Feature> features;  // with what was learnt
    int64_t filled = 0;             // cells
    std::vector<std::string> warnings;
  };

  Result<Finished> finish(uint64_t max_bytes);

 private:
  struct ColumnState : FeatureSource {
    DType dtype = DType::kFloat32;  // of its input
    Names categories;
    std::vector<int32_t> sorted;  // each category's final number
    int64_t non_text = 0;         // categories that are numbers or dates
    std::string first_non_text;   // the first of them, described for a message
    TimeCells times;
    double sum = 0;         // of its numbers
    double fill = 0;        // that this table's gaps get
    bool is_large = false;  // some number would lose digits in float32
    int64_t gaps = 0;
    std::string first_gap;  // its location
  };

  bool is_gap_in(ColumnState& column, const Cell& cell) const;
  Result<double> category_of(ColumnState& column, const Cell& cell);
  Status check_new_category(ColumnState& column, const Cell& cell) const;
  Status finish_categories(ColumnState& column) const;
  Status finish_times(size_t index);
  Status choose_fill(ColumnState& column, FeatureSlice slice) const;
  template <class Number>
  void write(size_t input, std::span<const FeatureSlice> slices, Tensor& out) const;

  std::vector<ColumnState> columns_;
  std::vector<size_t> integer_columns_;
  const Model* model_;
  FeatureRules rules_;
  CellContext& context_;
  /// Row by row: a number, with NaN for a gap; a category's number; or the bits of an integer.
  std::vector<double> values_;
  int64_t rows_ = 0;
  int64_t unknown_ = 0;  // cells that are none of their column's categories
  std::string first_unknown_;
  std::string name_buffer_;
};

}  // namespace redpoll
