// The values that one key has in the lines of a JSON Lines file.
#pragma once

#include <simdjson.h>

#include <vector>

#include "host/readers/tables/cell_storage.h"
#include "host/readers/tables/table.h"

namespace redpoll {

class JsonColumn {
 public:
  /// Rows come in order, and some may be passed over. Texts are copied to `texts`.
  void add(int64_t row, simdjson::dom::element value, CellStorage<char>& texts);
  bool has_row(int64_t row) const { return !rows_.empty() && rows_.back() == row; }
  size_t numbers_in_lists() const { return numbers_.size(); }

  /// Lists of numbers with one shape in every row become an array. Otherwise a list of whole numbers is
  /// `TokenIds`. The result points into this.
  TableColumn finish(int64_t count) const;

 private:
  struct List {
    size_t cell = 0;  // its index in `cells_`
    size_t end = 0;   // in `numbers_`
    bool is_ids = false;
  };

  Cell add_list(simdjson::dom::array items);
  bool add_numbers(simdjson::dom::array items, size_t depth);

  std::vector<Cell> cells_;
  std::vector<int32_t> rows_;  // of each cell

  std::vector<List> lists_;      // those of numbers
  std::vector<double> numbers_;  // of all those lists, one after another
  Shape shape_;                  // of the last
  Shape first_shape_;
  bool is_whole_ = true;  // the last has only whole numbers
  bool are_all_whole_ = true;
  bool have_one_shape_ = true;
};

}  // namespace redpoll
