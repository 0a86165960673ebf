// Comparisons, logic and choice.
#include "lower/idioms.h"
#include "lower/table.h"

namespace redpoll::lower {
namespace {

template <class Formula>
void define_binary(Table& table, std::string_view names, Formula formula) {
  table.define(names, "self, other",
               [formula](const Call& c) { return formula(c.tensor("self"), c.tensor("other")); });
}

}  // namespace

void define_logic(Table& table) {
  define_binary(table, "eq.Tensor eq.Scalar", equal);
  define_binary(table, "ne.Tensor ne.Scalar", not_equal);
  define_binary(table, "lt.Tensor lt.Scalar", [](Value a, Value b) { return a < b; });
  define_binary(table, "le.Tensor le.Scalar", [](Value a, Value b) { return a <= b; });
  define_binary(table, "gt.Tensor gt.Scalar", [](Value a, Value b) { return a > b; });
  define_binary(table, "ge.Tensor ge.Scalar", [](Value a, Value b) { return a >= b; });
  define_binary(table, "logical_and", logical_and);
  define_binary(table, "logical_or", logical_or);
  table.define("logical_not", "self", [](const Call& c) { return logical_not(c.tensor("self")); });
  table.define(
      "where.self where.Scalar where.ScalarSelf where.ScalarOther", "condition, self, other",
      [](const Call& c) { return where(c.tensor("condition"), c.tensor("self"), c.tensor("other")); });
}

}  // namespace redpoll::lower
