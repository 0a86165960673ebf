// Gathering and scattering along one axis.
#include "engine/lower/ops/formulas.h"

namespace redpoll::lower {
namespace {

// The indices may be smaller than `x` on the other axes, and then reach only its first positions.
Value cropped(Value x, int64_t axis, Value indices) {
  require(x.rank() == indices.rank(), "indices ", indices.shape(), " do not have the rank of ", x.shape());
  for (int64_t other = 0; other < x.rank(); ++other) {
    if (other != axis) x = slice(x, other, 0, indices.size(other));
  }
  return x;
}

Value gather_elements(const Call& c) {
  const Value x = at_least_vector(c.tensor("self"));
  const Value indices = c.tensor("index");
  if (indices.count() == 0) return splat(c.graph(), 0, {x.dtype(), indices.shape()});
  const int64_t axis = c.axis("dim", x);
  return reshape(gather(cropped(x, axis, at_least_vector(indices)), axis, at_least_vector(indices)),
                 indices.shape());
}

Value index_select(const Call& c) {
  const Value x = c.tensor("self");
  const Value taken = take(at_least_vector(x), c.axis("dim", x), flattened(c.tensor("index")));
  return x.rank() == 0 ? reshape(taken, {}) : taken;
}

Value take_along(const Call& c) {
  const Value x = c.tensor("self");
  const Value indices = c.tensor("indices");
  if (!c.has("dim")) return take(flattened(x), 0, flattened(indices));
  return gather(x, c.integer("dim"), wrap_index(indices, x.size(c.integer("dim"))));
}

// What is to be scattered into a tensor; `indices` and `values` have one shape.
struct Source {
  int64_t axis;
  Value indices;
  Value values;

  Value added_to(Value x, Value amounts) const { return scatter(x, {axis, true}, indices, amounts); }
  Value written_to(Value x, Value items) const { return scatter(x, {axis, false}, indices, items); }
  Value hits(Value x) const { return added_to(zeros_like(x), full_like(values, 1)); }
};

// Written in rising order, the largest stays. Ties share the gradient, as in PyTorch, which counts an
// element of `x` among them even when it is left out.
Value scatter_largest(Value x, const Source& source, Value stays) {
  const Value order = along(source.values, source.axis, ArgSort{});
  const Value written = scatter(x, {source.axis, false}, gather(source.indices, source.axis, order),
                                gather(source.values, source.axis, order));
  const Value result = detach(where(stays, maximum(x, written), written));
  if (x.dtype() != kFloat) return result;
  const Value own_tie = equal(x, result);
  const Value tie = equal(source.values, gather(result, source.axis, source.indices));
  const Value total = source.added_to(where(logical_and(own_tie, stays), x, 0), where(tie, source.values, 0));
  return with_gradient_of(total / source.added_to(cast(own_tie, kFloat), cast(tie, kFloat)), result);
}

// No primitive scatters by multiplying, so every value is compared with every position.
Value scatter_product(Value x, const Source& source) {
  const int64_t axis = source.axis;
  const Value all = positions(x, axis);
  const Value checked = gather(all, axis, source.indices);
  const Value factors =
      where(equal(unsqueeze(checked, axis), unsqueeze(all, axis + 1)), unsqueeze(source.values, axis), 1);
  return cast(x * squeeze(reduce(Reduction::kProduct, factors, {axis + 1}), axis + 1), x.dtype());
}

Value combine(Value x, const Source& source, const std::string& how, bool include_self) {
  if (how == "write") return source.written_to(x, source.values);
  const auto start = [&](double neutral) {
    return include_self ? x : source.written_to(x, full_like(source.values, neutral));
  };
  if (how == "sum" || how == "add") return source.added_to(start(0), source.values);
  if (how == "prod" || how == "multiply") return scatter_product(start(1), source);
  if (how == "mean") {
    const Value total = source.added_to(start(0), source.values);
    const Value count = include_self ? source.hits(x) + 1 : maximum(source.hits(x), 1);
    return x.dtype() == kFloat ? total / count : floor_divide(total, count);
  }
  const Value stays = include_self ? splat(x.graph(), 1, {kBool, {}}) : equal(source.hits(x), 0);
  if (how == "amax") return scatter_largest(x, source, stays);
  require(how == "amin", "the reduction ", quote(how), " is unknown");
  return mirrored(
      scatter_largest(mirrored(x), {source.axis, source.indices, mirrored(source.values)}, stays));
}

// Changes the corner of `x` that the indices reach, from axis `other` on.
Value combine_in_corner(Value x, const Source& source, const std::string& how, bool include_self,
                        int64_t other = 0) {
  if (other == x.rank()) return combine(x, source, how, include_self);
  const int64_t reach = other == source.axis ? x.size(other) : source.indices.size(other);
  const Value corner = combine_in_corner(slice(x, other, 0, reach), source, how, include_self, other + 1);
  return reach == x.size(other) ? corner : overwrite(x, {other, 0, reach, 1}, corner);
}

// As `scatter`: there is an index for each element.
Value scatter_elements(const Call& c, std::string_view name, const std::string& how,
                       bool include_self = true) {
  const Value x = c.tensor("self");
  const Value indices = at_least_vector(c.tensor("index"));
  if (indices.count() == 0) return x;
  Value values = cast(c.tensor(name), x.dtype());
  values = values.rank() == 0 ? broadcast_to(values, indices.shape()) : cropped(values, -1, indices);
  const Source source{c.axis("dim", x), indices, values};
  return reshape(combine_in_corner(at_least_vector(x), source, how, include_self), x.shape());
}

// As `index_add`: there is an index for each slice.
Value scatter_slices(const Call& c, Value values, const std::string& how, bool include_self = true) {
  const Value x = at_least_vector(c.tensor("self"));
  const Value indices = c.tensor("index");
  const int64_t axis = c.axis("dim", x);
  const Shape shape = resized(x.type(), axis, indices.count()).shape;
  const Source source{axis, broadcast_to(along_axis(indices, axis, x.rank()), shape),
                      broadcast_to(cast(values, x.dtype()), shape)};
  return reshape(combine(x, source, how, include_self), c.tensor("self").shape());
}

Value index_fill(const Call& c) {
  const Value x = at_least_vector(c.tensor("self"));
  const int64_t axis = c.axis("dim", x);
  const Value indices = wrap_index(flattened(c.tensor("index")), x.size(axis));
  // A mask, so that a repeated index adds once to the gradient of the value.
  const Value chosen = scatter(splat(c.graph(), 0, {kBool, {x.size(axis)}}), {0, false}, indices,
                               splat(c.graph(), 1, {kBool, {}}));
  return reshape(where(along_axis(chosen, axis, x.rank()), cast(c.tensor("value"), x.dtype()), x),
                 c.tensor("self").shape());
}

}  // namespace

void define_scattering(Table& table) {
  table.define("gather", "self, dim, index", gather_elements);
  table.define("index_select", "self, dim, index", index_select);
  table.define("take_along_dim", "self, indices, dim", take_along);
  table.define("take", "self, index", [](const Call& c) {
    const Value x = flattened(c.tensor("self"));
    return take(x, 0, wrap_index(c.tensor("index"), x.count()));
  });

  table.define("scatter.src scatter.reduce", "self, dim, index, src, reduce",
               [](const Call& c) { return scatter_elements(c, "src", c.string("reduce", "write")); });
  table.define("scatter.value scatter.value_reduce", "self, dim, index, value, reduce",
               [](const Call& c) { return scatter_elements(c, "value", c.string("reduce", "write")); });
  table.define("scatter_add", "self, dim, index, src",
               [](const Call& c) { return scatter_elements(c, "src", "sum"); });
  table.define("scatter_reduce.two", "self, dim, index, src, reduce, include_self", [](const Call& c) {
    return scatter_elements(c, "src", c.string("reduce", ""), c.flag("include_self", true));
  });

  table.define("index_add", "self, dim, index, source, alpha", [](const Call& c) {
    const Value source = c.has("alpha") ? c.tensor("source") * c.tensor("alpha") : c.tensor("source");
    return scatter_slices(c, source, "sum");
  });
  table.define("index_copy", "self, dim, index, source",
               [](const Call& c) { return scatter_slices(c, c.tensor("source"), "write"); });
  table.define("index_reduce", "self, dim, index, source, reduce, include_self", [](const Call& c) {
    return scatter_slices(c, c.tensor("source"), c.string("reduce", ""), c.flag("include_self", true));
  });
  table.define("index_fill.int_Scalar index_fill.int_Tensor", "self, dim, index, value", index_fill);
}

}  // namespace redpoll::lower
