// Operators that rearrange elements.
#include <algorithm>

#include "lower/idioms.h"
#include "lower/table.h"

namespace redpoll::lower {
namespace {

// One size may be -1, and is then whatever the others leave.
Value reshape_inferring(Value x, Shape shape) {
  const auto open = std::ranges::find(shape, -1);
  if (open != shape.end()) {
    *open = 1;
    const Result<int64_t> known = checked_element_count(shape);
    require(known.ok() && *known > 0, "cannot infer a size when reshaping ", x.shape());
    *open = x.count() / *known;
  }
  return reshape(x, shape);
}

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
  const int64_t end = c.axis("end_dim", x, -1) + 1;
  return reshape(x, joined(joined(sizes(x, 0, first), {element_count(sizes(x, first, end))}), sizes(x, end)));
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

// As a Python slice: ends count from the back when negative, and are clamped.
Range range_of(const Call& c, Value x) {
  const int64_t axis = wrap_axis(c.integer("dim", 0), x.rank());
  const int64_t size = x.size(axis);
  const auto place = [&](int64_t given) {
    return std::clamp<int64_t>(given < 0 ? given + size : given, 0, size);
  };
  const int64_t start = place(c.integer("start", 0));
  const int64_t length = place(c.integer("end", size)) - start;
  const int64_t step = c.integer("step", 1);
  require(step >= 1, "the step must be at least 1, but is ", step);
  return {axis, start, length > 0 ? (length - 1) / step + 1 : 0, length > step ? step : 1};
}

Range position_of(const Call& c, Value x) {
  const int64_t axis = wrap_axis(c.integer("dim"), x.rank());
  const int64_t index = c.integer("index");
  require(index >= -x.size(axis) && index < x.size(axis), "index ", index, " is out of range for a size of ",
          x.size(axis));
  return {axis, index < 0 ? index + x.size(axis) : index, 1, 1};
}

Value cat(const Call& c) {
  Values parts = c.tensors("tensors");
  require(!parts.empty() && std::ranges::all_of(parts, [](Value part) { return static_cast<bool>(part); }),
          "expected tensors");
  const Value first = parts[0];
  std::erase_if(
      parts, [](Value part) { return part.shape() == Shape{0}; });  // PyTorch skips these, whatever the rank
  return parts.empty() ? first : concat(parts, c.integer("dim", 0));
}

Value constant_pad(const Call& c) {
  Value x = c.tensor("self");
  const Shape amounts = c.integers("pad");
  require(amounts.size() % 2 == 0, "the padding ", amounts, " must have two numbers for each axis");
  const double filler = c.real("value", 0);
  Value inside = splat(c.graph(), 1, {kBool, x.shape()});
  for (int64_t pair = 0; 2 * pair < std::ssize(amounts); ++pair) {
    for (Value* padded : {&x, &inside})
      *padded = pad(*padded, -1 - pair, amounts[2 * pair], amounts[2 * pair + 1]);
  }
  return filler == 0 ? x : where(inside, x, full_like(x, filler));
}

}  // namespace

void define_views(Table& table) {
  table.define_view("alias", "self", [](const Call& c) { return c.tensor("self"); });
  table.define_view("detach", "self", [](const Call& c) { return detach(c.tensor("self")); });
  table.define_view("view _unsafe_view", "self, size",
                    [](const Call& c) { return reshape_inferring(c.tensor("self"), c.integers("size")); });
  table.define_view("reshape", "self, shape",
                    [](const Call& c) { return reshape_inferring(c.tensor("self"), c.integers("shape")); });
  table.define_view("flatten.using_ints", "self, start_dim, end_dim", flatten);
  table.define_view("unsqueeze", "self, dim",
                    [](const Call& c) { return unsqueeze(c.tensor("self"), c.integer("dim")); });
  table.define_view("squeeze squeeze.dim", "self, dim", [](const Call& c) {
    return squeeze_axes(c.tensor("self"), c.axes("dim", c.tensor("self")));
  });
  table.define_view("squeeze.dims", "self, dim", [](const Call& c) {
    const Value x = c.tensor("self");
    return c.integers("dim").empty() ? x : squeeze_axes(x, c.axes("dim", x));
  });
  table.define_view("permute", "self, dims",
                    [](const Call& c) { return permute(c.tensor("self"), c.integers("dims")); });
  table.define_view("transpose.int t", "self, dim0, dim1", [](const Call& c) {
    const Value x = c.tensor("self");
    return x.rank() < 2 ? x : transpose(x, c.integer("dim0", 0), c.integer("dim1", 1));
  });
  table.define_view("expand", "self, size", expand);
  table.define_view("slice.Tensor", "self, dim, start, end, step", [](const Call& c) {
    const Range range = range_of(c, c.tensor("self"));
    return slice(c.tensor("self"), range.axis, range.start, range.count, range.step);
  });
  table.define_view("select.int", "self, dim, index", [](const Call& c) {
    const Range range = position_of(c, c.tensor("self"));
    return pick(c.tensor("self"), range.axis, range.start);
  });
  table.define("slice_scatter", "self, src, dim, start, end, step", [](const Call& c) {
    return overwrite(c.tensor("self"), range_of(c, c.tensor("self")), c.tensor("src"));
  });
  table.define("select_scatter", "self, src, dim, index", [](const Call& c) {
    const Range range = position_of(c, c.tensor("self"));
    return overwrite(c.tensor("self"), range, unsqueeze(c.tensor("src"), range.axis));
  });
  table.define("cat", "tensors, dim", cat);
  table.define("constant_pad_nd", "self, pad, value", constant_pad);
}

}  // namespace redpoll::lower
