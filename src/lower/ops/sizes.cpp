// Arithmetic on sizes. They are known here, so none of it reaches the graph.
#include "lower/idioms.h"
#include "lower/table.h"

namespace redpoll::lower {

void define_sizes(Table& table) {
  table.define("sym_size.int", "self, dim",
               [](const Call& c) { return Datum(c.tensor("self").size(c.integer("dim"))); });
  table.define("sym_numel", "self", [](const Call& c) { return Datum(c.tensor("self").count()); });
}

}  // namespace redpoll::lower
