// Examples as columns: one tensor for each input and target of a model, with the example as its first axis.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/result.h"
#include "base/tensor.h"

namespace redpoll {

/// What one example holds in one column.
struct ColumnSpec {
  DType dtype = DType::kFloat32;
  Shape shape;
  std::string array_name;    // such as "x[1]", if the column is a caller's array and not part of a file
  bool pixels = false;       // as `Column::pixels`
  bool plain_bytes = false;  // known not to be pixels; bytes with neither mark are yet to be judged

  bool operator==(const ColumnSpec&) const = default;
};

struct DataLayout {
  std::vector<ColumnSpec> columns;  // the data, then the targets
  size_t data_count = 0;

  size_t target_count() const { return columns.size() - data_count; }
};

/// The shape of each column in a batch of this many rows.
std::vector<Shape> batch_shapes(const DataLayout& layout, int64_t rows);

/// Examples that are read a few at a time, so they need not all be in memory. Any threads may read at once.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual int64_t size() const = 0;
  virtual const DataLayout& layout() const = 0;
  /// Writes one column of these rows, one after another, to the start of `out`, converted to its type.
  virtual Status read(size_t column, std::span<const int64_t> rows, Tensor& out) const = 0;

  /// For messages, such as "train.csv".
  virtual std::string name() const = 0;
  /// Where a user finds this value, such as "train.csv: line 12".
  virtual std::string locate(size_t column, int64_t row) const = 0;
};

struct Column {
  Tensor values;
  /// The values are uint8, and a model that takes floats gets them divided by 255.
  bool pixels = false;
  std::string file;  // for messages, if it is not the data set's name
};

struct Examples {
  std::string name;
  std::vector<Column> data;
  std::vector<Column> targets;
  std::vector<int64_t> lines;  // of each example in a text file; may be empty
};

/// Refuses columns of different lengths.
Result<std::shared_ptr<const Dataset>> dataset_in_memory(Examples examples);

/// These rows of `whole`, in this order.
std::shared_ptr<const Dataset> subset(std::shared_ptr<const Dataset> whole, std::vector<int64_t> rows);

/// One column of all the examples.
Result<Tensor> read_column(const Dataset& dataset, size_t column, DType dtype);

}  // namespace redpoll
