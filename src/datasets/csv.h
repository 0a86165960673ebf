// Tables of numbers as examples: one row each, with its label in one of the columns.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "data/dataset.h"

namespace redpoll {

/// A job's `[data]`. A column is given by its name in any letter case, or by its number from 1, or from -1 at
/// the right.
struct TableOptions {
  std::string label;                  // empty: the column "label", "target", "class" or "y", or else the last
  std::vector<std::string> features;  // empty: all the others
  std::optional<bool> header;         // absent: told from the first row
};

struct Table {
  Examples examples;         // float32 features; labels are int64 if all are whole, and float32 if not
  std::string label_column;  // as "column 5 ('species')"
  std::vector<std::string> feature_names;  // empty without a header
};

/// `name` is the file's, for messages.
Result<Table> read_csv(std::string content, const std::string& name, const TableOptions& options);

}  // namespace redpoll
