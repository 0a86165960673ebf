// Diagonals, triangles, and other strided ways through a tensor.
#include <algorithm>

#include "engine/lower/ops/formulas.h"

namespace redpoll::lower {
namespace {

int64_t offset_of(const Call& c, std::string_view name) {
  return std::clamp(c.integer(name, 0), -kMaxElements, kMaxElements);
}

// The matrices over two axes, each flattened along the last axis, where a diagonal is a slice.
class Matrices {
 public:
  Matrices(Value x, int64_t rows, int64_t columns)
      : rows_(wrap_axis(rows, x.rank())), columns_(wrap_axis(columns, x.rank())) {
    require(rows_ != columns_, "a diagonal needs two different axes");
    whole_ = move_axis(move_axis(x, rows_, -1), shifted_columns(), -1);
  }

  Value diagonal(int64_t offset) const {
    const Range range = range_of(offset);
    return slice(flatten_planes(whole_), range.axis, range.start, range.count, range.step);
  }

  Value with_diagonal(int64_t offset, Value values) const {
    const Value changed =
        reshape(overwrite(flatten_planes(whole_), range_of(offset), values), whole_.shape());
    return move_axis(move_axis(changed, -1, shifted_columns()), -1, rows_);
  }

 private:
  int64_t shifted_columns() const { return columns_ > rows_ ? columns_ - 1 : columns_; }

  Range range_of(int64_t offset) const {
    const int64_t width = whole_.size(-1);
    const int64_t row = std::max<int64_t>(-offset, 0);
    const int64_t column = std::max<int64_t>(offset, 0);
    const int64_t count = std::min(whole_.size(-2) - row, width - column);
    return count > 0 ? Range{whole_.rank() - 2, row * width + column, count, width + 1}
                     : Range{whole_.rank() - 2};
  }

  int64_t rows_;
  int64_t columns_;
  Value whole_;
};

Matrices matrices_of(const Call& c) { return {c.tensor("self"), c.integer("dim1", 0), c.integer("dim2", 1)}; }

Value embed_diagonal(Value x, int64_t offset, int64_t rows, int64_t columns) {
  const int64_t side = x.size(-1) + std::abs(offset);
  rows = wrap_axis(rows, x.rank() + 1);
  columns = wrap_axis(columns, x.rank() + 1);
  require(rows != columns, "a diagonal needs two different axes");
  Shape shape = sizes(x, 0, x.rank() - 1);
  for (const int64_t axis : {std::min(rows, columns), std::max(rows, columns)})
    shape.insert(shape.begin() + axis, side);
  return Matrices(splat(x.graph(), 0, {x.dtype(), shape}), rows, columns).with_diagonal(offset, x);
}

Value diag(const Call& c) {
  const Value x = c.tensor("self");
  const int64_t offset = offset_of(c, "diagonal");
  return x.rank() == 1 ? embed_diagonal(x, offset, 0, 1) : Matrices(x, 0, 1).diagonal(offset);
}

Value fill_diagonal(const Call& c) {
  const Value x = c.tensor("self");
  if (x.rank() != 2 || c.flag("wrap", false))
    refuse_unsupported("filling a diagonal that wraps, or that of more than a matrix,");
  return where(equal(positions(x, 0), positions(x, 1)), cast(c.tensor("fill_value"), x.dtype()), x);
}

Value in_triangle(Value x, int64_t offset, bool upper) {
  const Value above = positions(x, -1) - positions(x, -2);
  return upper ? above >= offset : above <= offset;
}

Lowering triangle(bool upper) {
  return [upper](const Call& c) {
    return where(in_triangle(c.tensor("self"), offset_of(c, "diagonal"), upper), c.tensor("self"), false);
  };
}

// How many elements of a matrix lie on or below a diagonal: a staircase, and then full rows.
int64_t count_up_to(int64_t rows, int64_t columns, int64_t offset) {
  const int64_t first = std::clamp<int64_t>(-offset, 0, rows);
  const int64_t full = std::clamp(columns - offset - 1, first, rows);
  return (full - first) * (first + full + 1 + 2 * offset) / 2 + (rows - full) * columns;
}

// The rows and the columns of a triangle's elements: sorting a mask brings them to the front, in order.
Lowering triangle_indices(bool upper) {
  return [upper](const Call& c) {
    const Value matrix = splat(c.graph(), 0, {kBool, {c.integer("row"), c.integer("col")}});
    const int64_t rows = matrix.size(0);
    const int64_t columns = matrix.size(1);
    const int64_t offset = offset_of(c, "offset");
    const int64_t count =
        upper ? matrix.count() - count_up_to(rows, columns, offset - 1) : count_up_to(rows, columns, offset);
    const Value indices = slice(
        along(flattened(in_triangle(matrix, offset, upper)), 0, ArgSort{.descending = true}), 0, 0, count);
    return stack({map(Function::kDivide, {indices, columns}), map(Function::kFmod, {indices, columns})}, 0);
  };
}

Value block_diagonal(const Call& c) {
  Values blocks = tensor_list(c, "tensors");
  int64_t width = 0;
  for (Value& block : blocks) {
    if (block.rank() < 2) block = reshape(block, {1, block.count()});
    width += block.size(1);
  }
  int64_t before = 0;
  for (Value& block : blocks) {
    const int64_t own = block.size(1);
    block = pad(block, 1, before, width - before - own);
    before += own;
  }
  return concat(blocks, 0);
}

// Windows that do not overlap are a view; others are gathered.
Value unfold(const Call& c) {
  const Value x = at_least_vector(c.tensor("self"));
  const int64_t axis = c.axis("dimension", x);
  const int64_t size = c.integer("size");
  const int64_t step = std::min(c.integer("step"), kMaxElements);
  require(size >= 0 && size <= x.size(axis) && step >= 1, "windows of ", size, " in steps of ", step,
          " do not fit an axis of ", x.size(axis));
  if (c.tensor("self").rank() == 0) return slice(x, 0, 0, size);
  const int64_t count = (x.size(axis) - size) / step + 1;
  if (size > step || count * step > x.size(axis)) {
    const Value indices = unsqueeze(iota(c.graph(), count), 1) * step + iota(c.graph(), size);
    return move_axis(take(x, axis, indices), axis + 1, -1);
  }
  const Value strides = split_axis(slice(x, axis, 0, count * step), axis, {count, step});
  return move_axis(slice(strides, axis + 1, 0, size), axis + 1, -1);
}

// Strides speak of memory, so a view that starts elsewhere or skips elements cannot be followed.
Value as_strided(const Call& c) {
  const Value x = c.tensor("self");
  Value source = x;
  while (source.node().is<Reshape, Detach>()) source = source.input(0);
  if (source.node().is_view()) refuse_unsupported("as_strided of a tensor that may not be contiguous");
  const Shape shape = c.integers("size");
  const Shape strides = c.integers("stride");
  require(shape.size() == strides.size(), "strides ", strides, " do not fit shape ", shape);
  Value indices = splat(c.graph(), static_cast<double>(offset_of(c, "storage_offset")), {kInt, shape});
  for (const int64_t axis : all_axes(indices.rank()))
    indices = indices + positions(indices, axis) * strides[axis];
  return take(flattened(x), 0, indices);
}

}  // namespace

void define_diagonals(Table& table) {
  table.define_view("diagonal", "self, offset, dim1, dim2",
                    [](const Call& c) { return matrices_of(c).diagonal(offset_of(c, "offset")); });
  table.define("diagonal_scatter", "self, src, offset, dim1, dim2", [](const Call& c) {
    return matrices_of(c).with_diagonal(offset_of(c, "offset"), c.tensor("src"));
  });
  table.define("diag_embed", "self, offset, dim1, dim2", [](const Call& c) {
    return embed_diagonal(c.tensor("self"), offset_of(c, "offset"), c.integer("dim1", -2),
                          c.integer("dim2", -1));
  });
  table.define("diag", "self, diagonal", diag);
  table.define_in_place("fill_diagonal_", "self, fill_value, wrap", fill_diagonal);
  define_unary(table, "trace", [](Value x) { return sum_all(Matrices(x, 0, 1).diagonal(0)); });
  table.define("tril", "self, diagonal", triangle(false));
  table.define("triu", "self, diagonal", triangle(true));
  table.define("tril_indices", "row, col, offset", triangle_indices(false));
  table.define("triu_indices", "row, col, offset", triangle_indices(true));
  table.define("block_diag", "tensors", block_diagonal);
  table.define_view("unfold", "self, dimension, size, step", unfold);
  table.define_view("as_strided", "self, size, stride, storage_offset", as_strided);
  table.define_copies("diagonal_copy unfold_copy as_strided_copy");
}

}  // namespace redpoll::lower
