// Reading the cells of one column of a table as numbers, times or categories.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "device/data/tables/cells.h"
#include "device/data/tables/names.h"
#include "device/data/tables/rows.h"
#include "device/data/tables/times.h"

namespace redpoll {

constexpr size_t kMaxCategories = 1000;  // of a column whose categories each become an input

constexpr const char* kAdviceOnText =
    "; data.categories takes the column as categories, and data.exclude leaves it out";

/// What the columns of one table share.
struct CellContext {
  NumberReader numbers;
  /// Where a cell of the current row is, such as "line 4, column 2 ('age')".
  std::function<std::string(size_t column)> locate;
  bool is_private = false;  // so no message quotes a cell
  bool is_file = true;      // so a message may advise a job's key

  /// "line 4, column 2 ('age'): 'x'"
  std::string cell_at(size_t column, const Cell& cell) const;
  /// The error for a gap or an unknown category where the model takes an integer.
  Error unfillable(size_t column, const Cell& cell) const;
  /// Advice on a job's keys, which an app cannot use.
  const char* advice(const char* keys) const { return is_file ? keys : ""; }

  /// A number as it is kept: rounded to float32, unless it is large (see `kLargeNumber`).
  Result<double> number(size_t column, const Cell& cell, const char* advice_on_text);
  Result<int64_t> integer(size_t column, const Cell& cell, DType dtype);
};

/// Whether it has only digits and marks, as "1,234.5" has: a number that cannot be read, and no name.
bool has_unclear_marks(std::string_view cell);

/// Among numbers and times: an empty cell, NaN, or a marker such as "NA".
bool is_gap(const Cell& cell);

/// Among categories and classes, where "none" is an ordinary name.
bool is_gap_among_names(const Cell& cell);

/// Reads a column of dates, whose order of day and month is known only after its last cell.
class TimeCells {
 public:
  /// Call one of these for each row, in order.
  Status add(size_t column, const Cell& cell, const CellContext& context);
  void add_gap();

  /// The order that some cell allows alone, as 13/02/2024 does.
  DateOrder shown_order() const;
  /// In seconds, with NaN for a gap. Refuses a cell that this order leaves ambiguous, or cannot read.
  Result<std::vector<double>> seconds(DateOrder order, const CellContext& context) &&;

 private:
  TimeParser parser_;
  std::vector<double> day_first_;
  std::vector<double> month_first_;
  // The first cell of each sort, described for a message.
  std::string only_day_first_;
  std::string only_month_first_;
  std::string ambiguous_;
};

/// A cell as the name of a category or class; `buffer` holds it if the cell is no text. `knows` tells
/// whether a name is one of those that there are.
Result<std::string_view> name_in(size_t column, const Cell& cell, const CellContext& context,
                                 const std::function<bool(std::string_view)>& knows, std::string& buffer);

}  // namespace redpoll
