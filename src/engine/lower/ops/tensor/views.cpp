// Operators that give the same elements another shape or order.
#include <algorithm>

#include "engine/lower/ops/formulas.h"

namespace redpoll::lower {
namespace {

Value squeeze_axes(Value x, const Axes& axes) {
  Shape shape = x.shape();
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    if (shape[*axis] == 1) shape.erase(shape.begin() + *axis);
  }
  return reshape(x, shape);
}

Value flatten(const Call& c) {
  const Value x = c.tensor("self");
  if (x.rank() == 0) return reshape(x, {1});
  const int64_t first = c.axis("start_dim", x, 0);
  return merge_axes(x, first, c.axis("end_dim", x, -1) + 1);
}

Value unflatten(const Call& c) {
  const Value x = c.tensor("self");
  const int64_t axis = c.axis("dim", x);
  // Inferred from the one axis, since another may be empty.
  const Value parts = reshape_inferring(splat(c.graph(), 0, {kBool, {x.size(axis)}}), c.integers("sizes"));
  return split_axis(x, axis, parts.shape());
}

Value expand(const Call& c) {
  const Value x = c.tensor("self");
  Shape shape = c.integers("size");
  const int64_t added = std::ssize(shape) - x.rank();
  for (int64_t axis = std::max<int64_t>(added, 0); axis < std::ssize(shape); ++axis) {
    if (shape[axis] == -1) shape[axis] = x.size(axis - added);
  }
  return broadcast_to(x, shape);
}

Value with_rank(Value x, int64_t rank) {
  if (x.rank() >= rank) return x;
  return with_rank(unsqueeze(x, x.rank() == 2 ? -1 : 0), rank);
}

Value swapped(const Call& c, std::string_view first, std::string_view second) {
  const Value x = c.tensor("self");
  return x.rank() < 2 ? x : transpose(x, c.integer(first, 0), c.integer(second, 1));
}

Value reversed_axes(const Call& c) {
  Axes order = all_axes(c.tensor("self").rank());
  std::reverse(order.begin(), order.end());
  return permute(c.tensor("self"), order);
}

// The axes that are not named keep their order.
Value move_axes(const Call& c) {
  const Value x = c.tensor("self");
  const Shape from = c.integers("source");
  const Shape to = c.integers("destination");
  require(from.size() == to.size(), "cannot move axes ", from, " to ", to);
  if (x.rank() == 0) return x;
  Axes order(x.shape().size(), -1);
  for (size_t i = 0; i < from.size(); ++i) order[wrap_axis(to[i], x.rank())] = wrap_axis(from[i], x.rank());
  for (const int64_t axis : all_axes(x.rank())) {
    const auto open = std::ranges::find(order, -1);
    if (open != order.end() && std::ranges::count(order, axis) == 0) *open = axis;
  }
  return permute(x, order);
}

}  // namespace

void define_views(Table& table) {
  table.define_view("alias lift_fresh positive resolve_conj resolve_neg", "self",
                    [](const Call& c) { return c.tensor("self"); });
  table.define_view("detach", "self", [](const Call& c) { return detach(c.tensor("self")); });

  table.define_view("view _unsafe_view", "self, size",
                    [](const Call& c) { return reshape_inferring(c.tensor("self"), c.integers("size")); });
  table.define_view("reshape", "self, shape",
                    [](const Call& c) { return reshape_inferring(c.tensor("self"), c.integers("shape")); });
  table.define_view("view_as reshape_as", "self, other",
                    [](const Call& c) { return reshape(c.tensor("self"), c.tensor("other").shape()); });
  table.define_view("flatten.using_ints ravel", "self, start_dim, end_dim", flatten);
  table.define_view("unflatten.int", "self, dim, sizes", unflatten);
  table.define_view("unsqueeze", "self, dim",
                    [](const Call& c) { return unsqueeze(c.tensor("self"), c.integer("dim")); });
  table.define_view("squeeze squeeze.dim", "self, dim", [](const Call& c) {
    return squeeze_axes(c.tensor("self"), c.axes("dim", c.tensor("self")));
  });
  table.define_view("squeeze.dims", "self, dim", [](const Call& c) {
    const Value x = c.tensor("self");
    return c.integers("dim").empty() ? x : squeeze_axes(x, c.axes("dim", x));
  });
  table.define_view("atleast_1d", "self", [](const Call& c) { return with_rank(c.tensor("self"), 1); });
  table.define_view("atleast_2d", "self", [](const Call& c) { return with_rank(c.tensor("self"), 2); });
  table.define_view("atleast_3d", "self", [](const Call& c) { return with_rank(c.tensor("self"), 3); });

  table.define_view("permute", "self, dims",
                    [](const Call& c) { return permute(c.tensor("self"), c.integers("dims")); });
  table.define_view("transpose.int transpose_ swapdims t", "self, dim0, dim1",
                    [](const Call& c) { return swapped(c, "dim0", "dim1"); });
  table.define_view("swapaxes", "self, axis0, axis1",
                    [](const Call& c) { return swapped(c, "axis0", "axis1"); });
  table.define_view("numpy_T matrix_H", "self", reversed_axes);
  table.define_view("mT mH adjoint", "self", [](const Call& c) {
    const Value x = c.tensor("self");
    return x.rank() == 0 ? x : transpose(x, -2, -1);
  });
  table.define_view("movedim.int movedim.intlist moveaxis.int moveaxis.intlist", "self, source, destination",
                    move_axes);

  table.define_view("expand broadcast_to", "self, size", expand);
  table.define_view("expand_as", "self, other",
                    [](const Call& c) { return broadcast_to(c.tensor("self"), c.tensor("other").shape()); });
  table.define_copies(
      "alias_copy detach_copy view_copy unsqueeze_copy squeeze_copy squeeze_copy.dim "
      "squeeze_copy.dims permute_copy transpose_copy.int t_copy expand_copy");
}

}  // namespace redpoll::lower
