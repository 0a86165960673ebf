// Operators that join, repeat and reorder tensors.
#include <algorithm>

#include "engine/lower/ops/formulas.h"

namespace redpoll::lower {
namespace {

// PyTorch skips empty vectors, whatever the rank of the others.
Value cat(Values parts, int64_t axis) {
  const Value first = parts[0];
  DType dtype = kBool;
  for (const Value& part : parts) dtype = promote(dtype, part.dtype());
  std::erase_if(parts, [](Value part) { return part.shape() == Shape{0}; });
  return cast(parts.empty() ? first : concat(parts, axis), dtype);
}

Values widened(const Call& c, Value (*widen)(Value)) { return map_each(tensor_list(c, "tensors"), widen); }

Value as_rows(Value x) { return x.rank() < 2 ? reshape(x, {1, x.count()}) : x; }
Value as_columns(Value x) { return x.rank() < 2 ? reshape(x, {x.count(), 1}) : x; }
Value as_planes(Value x) { return x.rank() < 3 ? unsqueeze(as_rows(x), -1) : x; }

Value repeat(Value x, int64_t axis, int64_t times, bool each) {
  return times == 1 ? x : repeat_axis(x, axis, times, each);
}

Value tile(Value x, const Shape& times) {
  while (x.rank() < std::ssize(times)) x = unsqueeze(x, 0);
  const int64_t first = x.rank() - std::ssize(times);
  for (int64_t axis = first; axis < x.rank(); ++axis) x = repeat(x, axis, times[axis - first], false);
  return x;
}

// For each element of the result, which of the elements that `repeats` counts it is.
Value sources(const Call& c, Value repeats) {
  if (!c.has("output_size")) refuse_dynamic_shape("repeating by a tensor of counts without output_size");
  const Value ends = along(repeats, 0, Scan{Reduction::kSum});
  return squeeze(sum(ends <= unsqueeze(iota(c.graph(), c.integer("output_size")), 1), {1}), 1);
}

Value repeat_interleave(const Call& c) {
  const Value x = c.has("dim") ? c.tensor("self") : flattened(c.tensor("self"));
  const int64_t axis = wrap_axis(c.integer("dim", 0), x.rank());
  if (!c.is_tensor("repeats")) return repeat(x, axis, c.integer("repeats"), true);
  return take(x, axis, sources(c, broadcast_to(c.tensor("repeats"), {x.size(axis)})));
}

Value roll(Value x, int64_t axis, int64_t shift) {
  const int64_t size = x.size(axis);
  const int64_t moved = size == 0 ? 0 : (shift % size + size) % size;
  return moved == 0 ? x
                    : concat({slice(x, axis, size - moved, moved), slice(x, axis, 0, size - moved)}, axis);
}

Value roll_axes(const Call& c) {
  Value x = c.tensor("self");
  const Shape axes = c.integers("dims");
  const Shape shifts = c.integers("shifts");
  require(shifts.size() == std::max<size_t>(axes.size(), 1), "shifts ", shifts, " do not fit axes ", axes);
  if (axes.empty()) return reshape(roll(flattened(x), 0, shifts[0]), x.shape());
  for (size_t i = 0; i < axes.size() && x.count() > 0; ++i) x = roll(x, axes[i], shifts[i]);
  return x;
}

Value flip_axes(const Call& c) {
  Value x = c.tensor("self");
  if (c.integers("dims").empty()) return x;
  for (const int64_t axis : c.axes("dims", x)) x = flip(x, axis);
  return x;
}

Value rotate(const Call& c) {
  const Value x = c.tensor("self");
  const Shape plane = c.per_axis("dims", 2, {0, 1});
  const int64_t quarters = (c.integer("k", 1) % 4 + 4) % 4;
  if (quarters == 0) return x;
  if (quarters == 2) return flip(flip(x, plane[0]), plane[1]);
  return transpose(flip(x, plane[quarters == 1 ? 1 : 0]), plane[0], plane[1]);
}

Values broadcast_together(Values parts) {
  Shape shape;
  for (const Value& part : parts) shape = broadcast_shapes(shape, part.shape());
  for (Value& part : parts) part = broadcast_to(part, shape);
  return parts;
}

Values meshgrid(const Call& c) {
  Values parts = tensor_list(c, "tensors");
  const int64_t rank = std::ssize(parts);
  const bool swaps = rank > 1 && c.string("indexing", "ij") == "xy";
  for (int64_t i = 0; i < rank; ++i) parts[i] = along_axis(parts[i], swaps && i < 2 ? 1 - i : i, rank);
  return broadcast_together(parts);
}

}  // namespace

void define_joining(Table& table) {
  table.define("cat concat concatenate", "tensors, dim",
               [](const Call& c) { return cat(tensor_list(c, "tensors"), c.integer("dim", 0)); });
  table.define("stack", "tensors, dim",
               [](const Call& c) { return stack(tensor_list(c, "tensors"), c.integer("dim", 0)); });
  table.define("hstack", "tensors", [](const Call& c) {
    const Values parts = widened(c, at_least_vector);
    return cat(parts, parts[0].rank() == 1 ? 0 : 1);
  });
  table.define("vstack", "tensors", [](const Call& c) { return cat(widened(c, as_rows), 0); });
  table.define("column_stack", "tensors", [](const Call& c) { return cat(widened(c, as_columns), 1); });
  table.define("dstack", "tensors", [](const Call& c) { return cat(widened(c, as_planes), 2); });
  table.define("broadcast_tensors", "tensors",
               [](const Call& c) { return broadcast_together(tensor_list(c, "tensors")); });
  table.define("meshgrid meshgrid.indexing", "tensors, indexing", meshgrid);

  table.define("repeat", "self, repeats",
               [](const Call& c) { return tile(c.tensor("self"), c.integers("repeats")); });
  table.define("tile", "self, dims",
               [](const Call& c) { return tile(c.tensor("self"), c.integers("dims")); });
  table.define("repeat_interleave.self_int repeat_interleave.self_Tensor", "self, repeats, dim, output_size",
               repeat_interleave);
  table.define("repeat_interleave.Tensor", "repeats, output_size",
               [](const Call& c) { return sources(c, flattened(c.tensor("repeats"))); });

  table.define("roll", "self, shifts, dims", roll_axes);
  table.define("flip", "self, dims", flip_axes);
  define_unary(table, "flipud", [](Value x) { return flip(x, 0); });
  define_unary(table, "fliplr", [](Value x) { return flip(x, 1); });
  table.define("rot90", "self, k, dims", rotate);
}

}  // namespace redpoll::lower
