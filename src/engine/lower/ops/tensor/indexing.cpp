// Python's `x[a, :, b]` with tensors, read and written, and the operators whose shapes would depend on data.
#include <algorithm>

#include "engine/lower/ops/formulas.h"

namespace redpoll::lower {
namespace {

bool is_mask(Value index) { return index && index.dtype() == kBool; }

// Several index tensors as one, on a tensor whose indexed axes have become one axis.
struct Selection {
  Axes order;  // brings the indexed axes together
  Shape before;
  Shape after;
  int64_t length = 1;  // of the merged axis
  Value indices;

  Value merged(Value x) const { return reshape(permute(x, order), joined(before, {length}, after)); }
  Value restored(Value merged, Value x) const {
    Axes inverse(order.size());
    for (const int64_t axis : all_axes(x.rank())) inverse[order[axis]] = axis;
    return permute(reshape(merged, permute(x, order).shape()), inverse);
  }
};

// As NumPy: the selected axes stay in place if they are neighbours, and come first if not.
Selection selection_of(Value x, const Values& indices) {
  require(std::ssize(indices) <= x.rank(), "there are ", indices.size(), " indices for shape ", x.shape());
  Axes indexed;
  Selection selection;
  for (const int64_t axis : all_axes(x.rank()))
    (axis < std::ssize(indices) && indices[axis] ? indexed : selection.order).push_back(axis);
  require(!indexed.empty(), "there is no index");
  const int64_t at = indexed.back() - indexed.front() + 1 == std::ssize(indexed) ? indexed.front() : 0;
  for (const int64_t axis : selection.order)
    (axis < at ? selection.before : selection.after).push_back(x.size(axis));
  selection.order.insert(selection.order.begin() + at, indexed.begin(), indexed.end());

  for (const int64_t axis : indexed) {
    const int64_t size = x.size(axis);
    Value position = wrap_index(indices[axis], size);
    // Once merged, an index out of range could pass for another one. Looking it up checks its range.
    if (indexed.size() > 1) position = take(iota(x.graph(), size), 0, position);
    selection.indices = selection.indices ? selection.indices * size + position : position;
    selection.length *= size;
  }
  return selection;
}

Value index(const Call& c) {
  const Value x = c.tensor("self");
  const Values indices = c.tensors("indices");
  if (std::ranges::any_of(indices, is_mask)) refuse_dynamic_shape("indexing with a boolean mask");
  const Selection selection = selection_of(x, indices);
  return take(selection.merged(x), std::ssize(selection.before), selection.indices);
}

// For each true element, how many come before it; 0 for the others.
Value ranks_in(Value mask) {
  const Value counted = along(cast(flattened(mask), kInt), 0, Scan{Reduction::kSum});
  return where(mask, reshape(counted, mask.shape()) - 1, 0);
}

// `x[:, mask] = values`, where the mask starts at `axis`.
Value put_under_mask(Value x, int64_t axis, Value mask, Value values, bool accumulate) {
  require(mask.shape() == sizes(x, axis, axis + mask.rank()), "a mask of shape ", mask.shape(),
          " does not fit ", x.shape(), " at axis ", axis);
  const int64_t trailing = x.rank() - axis - mask.rank();
  const Shape ones(static_cast<size_t>(trailing), 1);
  while (values.rank() <= trailing) values = unsqueeze(values, 0);
  const int64_t rows = values.rank() - trailing - 1;  // the axis with an entry for each true element
  if (values.size(rows) == 0) return x;
  if (values.size(rows) == 1) {
    values = split_axis(values, rows, Shape(mask.shape().size(), 1));
  } else {
    values = take(values, rows, ranks_in(mask));
  }
  while (values.rank() > x.rank()) values = squeeze(values, 0);
  values = broadcast_to(values, x.shape());
  return where(reshape(mask, joined(mask.shape(), ones)), accumulate ? x + values : values, x);
}

Value index_put(const Call& c) {
  const Value x = c.tensor("self");
  const Values indices = c.tensors("indices");
  const bool accumulate = c.flag("accumulate", false);
  Value values = cast(c.tensor("values"), x.dtype());
  if (const auto mask = std::ranges::find_if(indices, is_mask); mask != indices.end()) {
    if (std::ranges::count_if(indices, [](Value one) { return static_cast<bool>(one); }) > 1)
      refuse_dynamic_shape("a boolean mask beside another index");
    return put_under_mask(x, mask - indices.begin(), *mask, values, accumulate);
  }
  const Selection selection = selection_of(x, indices);
  const int64_t axis = std::ssize(selection.before);
  const Shape selected = joined(selection.before, selection.indices.shape(), selection.after);
  while (values.rank() > std::ssize(selected)) values = squeeze(values, 0);
  values = reshape(broadcast_to(values, selected),
                   joined(selection.before, {selection.indices.count()}, selection.after));
  const Value targets = along_axis(selection.indices, axis, values.rank());
  return selection.restored(scatter(selection.merged(x), {axis, accumulate}, targets, values), x);
}

Value masked_scatter(const Call& c) {
  const Value source = flattened(c.tensor("source"));
  const Value x = c.tensor("self");
  const Value mask = broadcast_to(c.tensor("mask"), broadcast_shapes(x.shape(), c.tensor("mask").shape()));
  return where(mask, source.count() == 0 ? x : take(source, 0, ranks_in(cast(mask, kBool))), x);
}

}  // namespace

void define_indexing(Table& table) {
  table.define("index.Tensor _unsafe_index.Tensor", "self, indices", index);
  table.define("index_put _unsafe_index_put", "self, indices, values, accumulate", index_put);
  table.define("masked_scatter", "self, mask, source", masked_scatter);
  table.define_refusal(
      "nonzero nonzero_numpy argwhere where masked_select _unique2 unique_dim "
      "unique_consecutive bincount",
      [](const Call&) -> Results { refuse_dynamic_shape("this operator"); });
}

}  // namespace redpoll::lower
