// A caller's table as rows of cells.
#pragma once

#include "device/data/tables/rows.h"
#include "interpreter.h"

namespace redpoll::python {

/// Keeps the texts of its rows alive. Make and destroy it while holding the GIL; its rows are good without.
class HeldRows {
 public:
  /// From the package's `Table`. `plain_cell` is asked about each object of a type that is no cell's.
  HeldRows(nb::handle table, nb::handle plain_cell);

  const Rows& rows() const { return rows_; }

 private:
  void read_array(size_t column, size_t width, nb::handle array, bool is_time);
  Cell read_object(nb::handle object, nb::handle plain_cell);

  Rows rows_;
  nb::list kept_;
};

}  // namespace redpoll::python
