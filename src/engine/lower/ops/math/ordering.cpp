// Operators that find elements by their order of size. Among equals, the first is found.
#include "engine/lower/ops/formulas.h"

namespace redpoll::lower {
namespace {

Value as_is(Value x) { return x; }
using Key = Value (*)(Value);  // maps the wanted extreme to a maximum

// The elements at `indices` along `axis`, and those indices.
Values found(Value x, int64_t axis, Value indices) {
  return {x.rank() == 0 ? x : gather(x, axis, indices), indices};
}

Values found_one(const Call& c, int64_t axis, Value index) {
  const Values both = found(c.tensor("self"), axis, index);
  return {keep_or_drop(c, both[0], {axis}), keep_or_drop(c, both[1], {axis})};
}

Lowering index_of_extreme(Key key) {
  return [key](const Call& c) {
    const Value x = key(c.tensor("self"));
    const Axes axes = c.axes("dim", x);
    if (c.has("dim")) return keep_or_drop(c, along(x, c.axis("dim", x), ArgMax{}), axes);
    return keep_or_drop(c, reshape(along(flattened(x), 0, ArgMax{}), Shape(x.shape().size(), 1)), axes);
  };
}

Lowering extreme(Key key) {
  return [key](const Call& c) {
    const Value x = c.tensor("self");
    return found_one(c, c.axis("dim", x), along(key(x), c.axis("dim", x), ArgMax{}));
  };
}

Values sort(const Call& c) {
  const Value x = c.tensor("self");
  const int64_t axis = c.axis("dim", x, -1);
  return found(x, axis, along(x, axis, ArgSort{c.flag("descending", false)}));
}

Value sorted_indices(Value x, int64_t axis, bool descending, int64_t first, int64_t count) {
  const Value indices = along(x, axis, ArgSort{descending});
  return x.rank() == 0 ? indices : slice(indices, axis, first, count);
}

Values topk(const Call& c) {
  const Value x = c.tensor("self");
  const int64_t axis = c.axis("dim", x, -1);
  return found(x, axis, sorted_indices(x, axis, c.flag("largest", true), 0, c.integer("k")));
}

Values kth_value(const Call& c) {
  const Value x = c.tensor("self");
  const int64_t axis = c.axis("dim", x, -1);
  require(c.integer("k") >= 1, "k must be at least 1");
  return found_one(c, axis, sorted_indices(x, axis, false, c.integer("k") - 1, 1));
}

// The lower of two middle elements, or a NaN if there is one.
Value index_of_median(Value x, int64_t axis) {
  if (x.rank() == 0) return along(x, 0, ArgMax{});
  const Value middle = sorted_indices(x, axis, false, (x.size(axis) - 1) / 2, 1);
  return where(any_of(is_nan(x), {axis}), along(x, axis, ArgMax{}), middle);
}

Value median_of_all(Value x) {
  x = flattened(x);
  const Value median = reshape(gather(x, 0, index_of_median(x, 0)), {});
  const Value ties = equal(x, median);
  return with_gradient_of(sum_all(where(ties, x, 0)) / sum_all(ties), median);
}

// A parallel prefix scan: each round doubles how far back an element has looked, so the graph grows with the
// logarithm of the length. Among equals the last is found here, as in PyTorch.
Lowering running_extreme(Key key) {
  return [key](const Call& c) {
    const Value x = c.tensor("self");
    const int64_t axis = c.axis("dim", x);
    if (x.rank() == 0) return found(x, 0, along(x, 0, ArgMax{}));
    Value best = key(x);
    Value index = broadcast_to(positions(x, axis), x.shape());
    for (int64_t back = 1; back < x.size(axis); back *= 2) {
      const auto earlier = [&](Value all) {
        return concat({slice(all, axis, 0, back), slice(all, axis, 0, x.size(axis) - back)}, axis);
      };
      const Value stays = logical_or(best >= earlier(best), is_nan(best));
      best = where(stays, best, earlier(best));
      index = where(stays, index, earlier(index));
    }
    return found(x, axis, index);
  };
}

// How many boundaries lie before each value; all are compared.
Value count_before(Value boundaries, Value values, bool or_equal) {
  if (boundaries.rank() > 1) boundaries = unsqueeze(boundaries, -2);
  values = unsqueeze(values, -1);
  return squeeze(sum(logical_not(or_equal ? boundaries > values : boundaries >= values), {-1}), -1);
}

Value search_sorted(const Call& c) {
  Value boundaries = c.tensor("sorted_sequence");
  if (c.has("sorter")) boundaries = gather(boundaries, -1, c.tensor("sorter"));
  return count_before(boundaries, c.tensor("self"),
                      c.flag("right", false) || c.string("side", "") == "right");
}

}  // namespace

void define_ordering(Table& table) {
  table.define("argmax", "self, dim, keepdim", index_of_extreme(as_is));
  table.define("argmin", "self, dim, keepdim", index_of_extreme(mirrored));
  table.define("max.dim", "self, dim, keepdim", extreme(as_is));
  table.define("min.dim", "self, dim, keepdim", extreme(mirrored));
  table.define("cummax", "self, dim", running_extreme(as_is));
  table.define("cummin", "self, dim", running_extreme(mirrored));

  const Lowering argsort = [](const Call& c) { return sort(c)[1]; };
  table.define("sort", "self, dim, descending", sort);
  table.define("sort.stable", "self, stable, dim, descending", sort);
  table.define("argsort", "self, dim, descending", argsort);
  table.define("argsort.stable", "self, stable, dim, descending", argsort);
  table.define("topk", "self, k, dim, largest", topk);
  table.define("kthvalue", "self, k, dim, keepdim", kth_value);
  define_unary(table, "median", median_of_all);
  table.define("median.dim", "self, dim, keepdim", [](const Call& c) {
    const Value x = c.tensor("self");
    return found_one(c, c.axis("dim", x), index_of_median(x, c.axis("dim", x)));
  });

  table.define("searchsorted.Tensor searchsorted.Scalar",
               "sorted_sequence, self, out_int32, right, side, sorter", search_sorted);
  table.define("bucketize.Tensor", "self, boundaries, out_int32, right", [](const Call& c) {
    return count_before(c.tensor("boundaries"), c.tensor("self"), c.flag("right", false));
  });
}

}  // namespace redpoll::lower
