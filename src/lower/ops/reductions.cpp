// Operators that reduce axes.
#include "lower/idioms.h"
#include "lower/table.h"

namespace redpoll::lower {
namespace {

template <class Formula>
Lowering reduction(Formula formula) {
  return [formula](const Call& c) {
    const Value x = convert(c.tensor("self"), c.dtype());
    const Axes axes = c.axes("dim", x);
    return keep_or_drop(c, formula(x, axes), axes);
  };
}

Value argmax(const Call& c) {
  const Value x = c.tensor("self");
  const Axes axes = c.axes("dim", x);
  if (c.has("dim")) return keep_or_drop(c, along(x, c.axis("dim", x), ArgMax{}), axes);
  const Value place = along(reshape(x, {x.count()}), 0, ArgMax{});
  return keep_or_drop(c, reshape(place, Shape(x.shape().size(), 1)), axes);
}

}  // namespace

void define_reductions(Table& table) {
  table.define("sum.dim_IntList", "self, dim, keepdim, dtype", reduction(sum));
  table.define("mean.dim", "self, dim, keepdim, dtype", reduction(mean));
  table.define("amax", "self, dim, keepdim, dtype",
               reduction([](Value x, const Axes& axes) { return reduce(Reduction::kMaximum, x, axes); }));
  table.define("sum", "self, dtype",
               [](const Call& c) { return sum_all(convert(c.tensor("self"), c.dtype())); });
  table.define("mean", "self, dtype",
               [](const Call& c) { return sum_all(c.floats("self")) / c.tensor("self").count(); });
  table.define("argmax", "self, dim, keepdim", argmax);
}

}  // namespace redpoll::lower
