// Operators that cut a tensor along an axis.
#include <algorithm>

#include "engine/lower/ops/formulas.h"

namespace redpoll::lower {
namespace {

// Each piece is a node of the graph, and a few bytes of a file could ask for billions.
constexpr int64_t kMaxPieces = 1 << 16;

// As a Python slice: ends count from the back when negative, and are clamped.
Range range_between(Value x, int64_t axis, int64_t from, int64_t to, int64_t step = 1) {
  const int64_t size = x.size(axis);
  const auto clamped = [&](int64_t given) {
    return std::clamp<int64_t>(given < 0 ? given + size : given, 0, size);
  };
  const int64_t length = clamped(to) - clamped(from);
  require(step >= 1, "the step must be at least 1, but is ", step);
  return {wrap_axis(axis, x.rank()), clamped(from), length > 0 ? (length - 1) / step + 1 : 0,
          length > step ? step : 1};
}

Range range_of(const Call& c, Value x) {
  return range_between(x, c.integer("dim", 0), c.integer("start", 0), c.integer("end", kMaxElements),
                       c.integer("step", 1));
}

Value part(Value x, const Range& range) { return slice(x, range.axis, range.start, range.count, range.step); }

Range position_of(const Call& c, Value x) {
  const int64_t axis = wrap_axis(c.integer("dim"), x.rank());
  const int64_t index = c.integer("index");
  require(index >= -x.size(axis) && index < x.size(axis), "index ", index, " is out of range for a size of ",
          x.size(axis));
  return {axis, index < 0 ? index + x.size(axis) : index, 1, 1};
}

Value select(const Call& c) {
  const Value x = c.tensor("self");
  const int64_t axis = c.integer("dim");
  if (c.is_tensor("index")) return take(x, axis, wrap_index(reshape(c.tensor("index"), {}), x.size(axis)));
  return pick(x, axis, position_of(c, x).start);
}

Value narrow(const Call& c) {
  const Value x = c.tensor("self");
  const int64_t axis = c.integer("dim");
  if (c.is_tensor("start")) {
    const Value start = wrap_index(reshape(c.tensor("start"), {}), x.size(axis));
    return take(x, axis, start + iota(c.graph(), c.integer("length")));
  }
  const int64_t start = c.integer("start");
  return slice(x, axis, start < 0 ? start + x.size(axis) : start, c.integer("length"));
}

Shape equal_lengths(int64_t count, int64_t length) {
  require(count >= 0 && count <= kMaxPieces, "cannot make ", count, " pieces; the limit is ", kMaxPieces);
  return Shape(static_cast<size_t>(count), length);
}

Values pieces(const Call& c, const Shape& lengths) {
  const Value x = c.tensor("self");
  const int64_t axis = c.integer("dim", 0);
  Values parts;
  int64_t start = 0;
  for (const int64_t length : lengths) {
    parts.push_back(slice(x, axis, start, length));
    start += length;
  }
  require(start == x.size(axis), "pieces of ", lengths, " do not make up an axis of ", x.size(axis));
  return parts;
}

int64_t length_to_cut(const Call& c) { return c.tensor("self").size(c.integer("dim", 0)); }

// The last piece may be shorter.
Values pieces_of(const Call& c, int64_t length) {
  const int64_t size = length_to_cut(c);
  if (size == 0) return pieces(c, {0});
  require(length >= 1, "pieces must have at least one element, but have ", length);
  Shape lengths = equal_lengths(size / length, length);
  if (size % length > 0) lengths.push_back(size % length);
  return pieces(c, lengths);
}

Values chunk(const Call& c) {
  const int64_t count = c.integer("chunks");
  require(count >= 1, "there must be at least one chunk");
  const int64_t size = length_to_cut(c);
  return size == 0 ? pieces(c, equal_lengths(count, 0)) : pieces_of(c, (size - 1) / count + 1);
}

Values sections(const Call& c) {
  const int64_t count = c.integer("sections");
  require(count >= 1, "there must be at least one section");
  Shape lengths = equal_lengths(count, length_to_cut(c) / count);
  for (int64_t i = 0; i < length_to_cut(c) % count; ++i) ++lengths[i];
  return pieces(c, lengths);
}

Values cut_at(const Call& c) {
  const Value x = c.tensor("self");
  Values parts;
  int64_t start = 0;
  for (const int64_t end : joined(c.integers("indices"), {kMaxElements})) {
    parts.push_back(part(x, range_between(x, c.integer("dim", 0), start, end)));
    start = end;
  }
  return parts;
}

Values unbind(const Call& c) {
  Values parts = pieces(c, equal_lengths(length_to_cut(c), 1));
  for (Value& one : parts) one = squeeze(one, c.integer("dim", 0));
  return parts;
}

}  // namespace

void define_slicing(Table& table) {
  table.define_view("slice.Tensor", "self, dim, start, end, step",
                    [](const Call& c) { return part(c.tensor("self"), range_of(c, c.tensor("self"))); });
  table.define_view("select.int", "self, dim, index", select);
  table.define_view("narrow narrow.Tensor", "self, dim, start, length", narrow);
  table.define("slice_scatter", "self, src, dim, start, end, step", [](const Call& c) {
    return overwrite(c.tensor("self"), range_of(c, c.tensor("self")), c.tensor("src"));
  });
  table.define("select_scatter", "self, src, dim, index", [](const Call& c) {
    const Range range = position_of(c, c.tensor("self"));
    return overwrite(c.tensor("self"), range, unsqueeze(c.tensor("src"), range.axis));
  });

  table.define_view("split.Tensor unsafe_split.Tensor", "self, split_size, dim",
                    [](const Call& c) { return pieces_of(c, c.integer("split_size")); });
  table.define_view("split.sizes", "self, split_size, dim",
                    [](const Call& c) { return pieces(c, c.integers("split_size")); });
  table.define_view("split_with_sizes", "self, split_sizes, dim",
                    [](const Call& c) { return pieces(c, c.integers("split_sizes")); });
  table.define_view("chunk unsafe_chunk", "self, chunks, dim", chunk);
  table.define_view("tensor_split.sections", "self, sections, dim", sections);
  table.define_view("tensor_split.indices", "self, indices, dim", cut_at);
  table.define_view("unbind.int", "self, dim", unbind);
  table.define_copies(
      "slice_copy.Tensor select_copy.int narrow_copy split_copy.Tensor "
      "split_with_sizes_copy unbind_copy.int");
}

}  // namespace redpoll::lower
