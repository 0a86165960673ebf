// The labels of a table's rows, gathered and then laid out as a model's targets.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "device/data/dataset.h"
#include "device/data/tables/table_cells.h"

namespace redpoll {

/// Takes rows one at a time. The first label shows whether all are names of classes, or numbers.
class LabelReader {
 public:
  /// A single column may hold the names of classes; several hold numbers. The context must outlive the
  /// reader.
  LabelReader(std::vector<size_t> columns, Classes classes, CellContext& context)
      : columns_(std::move(columns)), classes_(std::move(classes)), context_(context) {}

  /// Decides whether the labels are names, if this row shows it. `add` does that too; call this first with
  /// later rows, if "none" may be a class and come first.
  bool detect_kind(std::span<const Cell> row);
  /// The first column whose cell in this row is a gap.
  std::optional<size_t> find_gap(std::span<const Cell> row);
  Status add(std::span<const Cell> row);

  struct Finished {
    std::vector<Column> targets;       // int64 if all are names or whole numbers
    std::vector<std::string> classes;  // if the labels were names
  };

  /// A model of several targets shares the columns out among them, in order. `model` may be null.
  Result<Finished> finish(const Model* model, bool keeps_digits = true);

 private:
  bool is_name(const Cell& cell);

  std::vector<size_t> columns_;
  Classes classes_;
  CellContext& context_;
  std::optional<bool> has_names_;  // as the first label shows
  std::string first_name_;         // described for a message, unless it is a class that was known
  std::vector<double> values_;     // row by row
  std::string name_buffer_;
};

}  // namespace redpoll
