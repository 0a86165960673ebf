// Operators that make, copy and convert tensors.
#include "lower/idioms.h"
#include "lower/table.h"

namespace redpoll::lower {
namespace {

Value filled(Value value, const Shape& shape, std::optional<DType> dtype) {
  return broadcast_to(convert(value, dtype), shape);
}

}  // namespace

void define_creation(Table& table) {
  table.define("clone contiguous", "self", [](const Call& c) { return c.tensor("self"); });
  table.define("_to_copy", "self, dtype", [](const Call& c) { return convert(c.tensor("self"), c.dtype()); });
  table.define("copy", "self, src", [](const Call& c) {
    return filled(c.tensor("src"), c.tensor("self").shape(), c.tensor("self").dtype());
  });
  table.define("scalar_tensor", "s, dtype",
               [](const Call& c) { return convert(c.tensor("s"), c.dtype().value_or(kFloat)); });
  table.define("full", "size, fill_value, dtype",
               [](const Call& c) { return filled(c.tensor("fill_value"), c.integers("size"), c.dtype()); });
  table.define("full_like", "self, fill_value, dtype", [](const Call& c) {
    const Value x = c.tensor("self");
    return filled(c.tensor("fill_value"), x.shape(), c.dtype().value_or(x.dtype()));
  });
}

}  // namespace redpoll::lower
