// Operators that take places from a tensor.
#include "lower/idioms.h"
#include "lower/table.h"

namespace redpoll::lower {
namespace {

Value at_least_vector(Value x) { return x.rank() == 0 ? reshape(x, {1}) : x; }

// The indices may be smaller than `x` on the other axes, and then reach only its first positions.
Value cropped(Value x, int64_t axis, Value places) {
  require(x.rank() == places.rank(), "indices ", places.shape(), " do not have the rank of ", x.shape());
  for (int64_t other = 0; other < x.rank(); ++other) {
    if (other != axis) x = slice(x, other, 0, places.size(other));
  }
  return x;
}

Value gather_elements(const Call& c) {
  const Value x = at_least_vector(c.tensor("self"));
  const Value places = c.tensor("index");
  if (places.count() == 0) return splat(c.graph(), 0, {x.dtype(), places.shape()});
  const int64_t axis = c.axis("dim", x);
  return reshape(gather(cropped(x, axis, at_least_vector(places)), axis, at_least_vector(places)),
                 places.shape());
}

// Scatters into the corner of `x` that the indices reach, from axis `other` on.
Value scatter_into(Value x, const Scatter& scatter, Value places, Value values, int64_t other = 0) {
  if (other == x.rank()) return x.graph().add_one(scatter, {x, places, values});
  if (other == scatter.axis || places.size(other) == x.size(other))
    return scatter_into(x, scatter, places, values, other + 1);
  const Value corner = slice(x, other, 0, places.size(other));
  return overwrite(x, {other, 0, places.size(other), 1},
                   scatter_into(corner, scatter, places, values, other + 1));
}

Lowering scatter(std::string_view source, bool add) {
  return [source, add](const Call& c) {
    const Value x = c.tensor("self");
    const Value places = at_least_vector(c.tensor("index"));
    if (places.count() == 0) return x;
    Value values = cast(c.tensor(source), x.dtype());
    values = values.rank() == 0 ? broadcast_to(values, places.shape()) : cropped(values, -1, places);
    return reshape(scatter_into(at_least_vector(x), {c.axis("dim", x), add}, places, values), x.shape());
  };
}

}  // namespace

void define_indexing(Table& table) {
  table.define("gather", "self, dim, index", gather_elements);
  table.define("scatter.src", "self, dim, index, src", scatter("src", false));
  table.define("scatter.value", "self, dim, index, value", scatter("value", false));
  table.define("scatter_add", "self, dim, index, src", scatter("src", true));
}

}  // namespace redpoll::lower
