#include "engine/graph/ops.h"

#include <algorithm>
#include <cmath>

#include "base/strides.h"

namespace redpoll::graph {
namespace {

Value as_value(Graph& graph, const Operand& operand, const Type& type) {
  if (!operand.value()) return splat(graph, operand.number(), type);
  return broadcast_to(cast(operand.value(), type.dtype), type.shape);
}

Shape with_size(Shape shape, int64_t axis, int64_t size) {
  shape[axis] = size;
  return shape;
}

}  // namespace

Value splat(Graph& graph, double value, const Type& type) {
  if (type.dtype == kBool) value = value != 0 ? 1 : 0;
  if (type.dtype == kInt) value = std::trunc(value);
  return graph.add_one(Splat{value, type});
}

Value constant(Graph& graph, Tensor tensor) {
  const DType dtype = computed_as(tensor.dtype());
  if (dtype != tensor.dtype()) tensor = Tensor(tensor.view(), dtype);
  return graph.add_one(Constant{std::make_shared<const Tensor>(std::move(tensor))});
}

Value iota(Graph& graph, int64_t count) {
  const Value ones = splat(graph, 1, {kInt, {count}});
  return graph.add_one(Scan{Reduction::kSum}, {ones}) - 1;
}

int64_t wrap_axis(int64_t axis, int64_t rank) {
  require(axis >= -rank && axis < rank, "axis ", axis, " is out of range for ", rank, " dimensions");
  return axis < 0 ? axis + rank : axis;
}

Axes all_axes(int64_t rank) { return row_major_order(static_cast<size_t>(std::max<int64_t>(rank, 0))); }

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  Shape shape = a;
  for (size_t i = 0; i < b.size(); ++i) {
    int64_t& size = shape[a.size() - b.size() + i];
    require(size == b[i] || size == 1 || b[i] == 1, "shapes ", a, " and ", b, " do not broadcast");
    if (size == 1) size = b[i];
  }
  return shape;
}

Value reshape(Value x, const Shape& shape) {
  return shape == x.shape() ? x : x.graph().add_one(Reshape{shape}, {x});
}

Value reshape(Value x, std::initializer_list<int64_t> shape) { return reshape(x, Shape(shape)); }

Value permute(Value x, Axes order) {
  for (int64_t& axis : order) axis = wrap_axis(axis, x.rank());
  return order == all_axes(x.rank()) ? x : x.graph().add_one(Permute{std::move(order)}, {x});
}

Value permute(Value x, std::initializer_list<int64_t> order) { return permute(x, Axes(order)); }

Value transpose(Value x, int64_t a, int64_t b) {
  Axes order = all_axes(x.rank());
  std::swap(order[wrap_axis(a, x.rank())], order[wrap_axis(b, x.rank())]);
  return permute(x, order);
}

Value move_axis(Value x, int64_t from, int64_t to) {
  Axes order = all_axes(x.rank());
  order.erase(order.begin() + wrap_axis(from, x.rank()));
  order.insert(order.begin() + wrap_axis(to, x.rank()), from);
  return permute(x, order);
}

Value squeeze(Value x, int64_t axis) {
  Shape shape = x.shape();
  shape.erase(shape.begin() + wrap_axis(axis, x.rank()));
  return reshape(x, shape);
}

Value unsqueeze(Value x, int64_t axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + wrap_axis(axis, x.rank() + 1), 1);
  return reshape(x, shape);
}

Value broadcast_to(Value x, const Shape& shape) {
  require(x.rank() <= std::ssize(shape), "cannot broadcast ", x.shape(), " to ", shape);
  Shape aligned = x.shape();
  aligned.insert(aligned.begin(), shape.size() - aligned.size(), 1);
  x = reshape(x, aligned);
  return aligned == shape ? x : x.graph().add_one(Broadcast{shape}, {x});
}

Value slice(Value x, int64_t axis, int64_t start, int64_t count, int64_t step) {
  if (start == 0 && step == 1 && count == x.size(axis)) return x;
  return x.graph().add_one(Slice{{wrap_axis(axis, x.rank()), start, count, count > 1 ? step : 1}}, {x});
}

Value pick(Value x, int64_t axis, int64_t position) { return squeeze(slice(x, axis, position, 1), axis); }

Value pad(Value x, int64_t axis, int64_t before, int64_t after) {
  const int64_t cut = std::max<int64_t>(-before, 0);
  x = slice(x, axis, cut, x.size(axis) - cut - std::max<int64_t>(-after, 0));
  before = std::max<int64_t>(before, 0);
  after = std::max<int64_t>(after, 0);
  if (before == 0 && after == 0) return x;
  const Range range{wrap_axis(axis, x.rank()), before, x.size(axis), 1};
  return x.graph().add_one(Spread{range, before + range.count + after}, {x});
}

Value overwrite(Value x, const Range& range, Value part) {
  const int64_t size = x.size(range.axis);
  part = broadcast_to(cast(part, x.dtype()), with_size(x.shape(), range.axis, range.count));
  if (range.step == 1) {
    const int64_t end = range.start + range.count;
    return concat({slice(x, range.axis, 0, range.start), part, slice(x, range.axis, end, size - end)},
                  range.axis);
  }
  const auto spread = [&](Value values) { return x.graph().add_one(Spread{range, size}, {values}); };
  const Shape along_axis = with_size(Shape(x.shape().size(), 1), range.axis, range.count);
  return where(spread(splat(x.graph(), 1, {kBool, along_axis})), spread(part), x);
}

Value concat(const Values& parts, int64_t axis) {
  require(!parts.empty(), "there is nothing to concatenate");
  if (parts.size() == 1) return parts[0];
  DType dtype = kBool;
  for (const Value& part : parts) dtype = promote(dtype, part.dtype());
  const Values promoted = map_each(parts, [&](Value part) { return cast(part, dtype); });
  return parts[0].graph().add_one(Concat{wrap_axis(axis, parts[0].rank())}, promoted);
}

Value concat(std::initializer_list<Value> parts, int64_t axis) { return concat(Values(parts), axis); }

Value stack(const Values& parts, int64_t axis) {
  return concat(map_each(parts, [&](Value part) { return unsqueeze(part, axis); }), axis);
}

Value detach(Value x) { return x.graph().add_one(Detach{}, {x}); }

Value cast(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return dtype == kBool ? not_equal(x, false) : x.graph().add_one(Cast{dtype}, {x});
}

DType promote(DType a, DType b) {
  if (a == kFloat || b == kFloat) return kFloat;
  return a == kInt || b == kInt ? kInt : kBool;
}

DType Operand::dtype() const {
  RP_CHECK(id_ != Value().id());
  if (id_ >= 0) return value().dtype();
  if (id_ == kBoolNumber) return kBool;
  return id_ == kIntNumber ? kInt : kFloat;
}

Value map(Function function, std::initializer_list<Operand> operands) {
  const Operand* condition = function == Function::kSelect ? operands.begin() : nullptr;
  Graph* graph = nullptr;
  Type type{needs_floats(function) ? kFloat : kBool, {}};
  for (const Operand& operand : operands) {
    if (&operand != condition) type.dtype = promote(type.dtype, operand.dtype());
    const Value value = operand.value();
    if (!value) continue;
    graph = &value.graph();
    type.shape = broadcast_shapes(type.shape, value.shape());
  }
  RP_CHECK(graph != nullptr);
  // Booleans add as "or", and must stay 0 or 1.
  if (type.dtype == kBool && function == Function::kAdd) function = Function::kMaximum;
  Values inputs;
  for (const Operand& operand : operands) {
    inputs.push_back(as_value(*graph, operand, &operand == condition ? Type{kBool, type.shape} : type));
  }
  return graph->add_one(Map{function}, inputs);
}

Value operator/(Operand a, Operand b) {
  return map(Function::kDivide, {a.value() ? Operand(cast(a.value(), kFloat)) : Operand(a.number()), b});
}

Value sign(Value x) {
  const DType dtype = promote(x.dtype(), kInt);
  return cast(cast(x > 0, dtype) - cast(x < 0, dtype), x.dtype());
}

Value trunc(Value x) { return x.dtype() == kFloat ? where(x < 0, -floor(-x), floor(x)) : x; }

Value reduce(Reduction kind, Value x, const Axes& axes) {
  if (x.dtype() == kBool && kind == Reduction::kSum) x = cast(x, kInt);
  Axes needed;
  for (const int64_t axis : axes) {
    if (x.size(axis) != 1) needed.push_back(wrap_axis(axis, x.rank()));
  }
  std::sort(needed.begin(), needed.end());
  return needed.empty() ? x : x.graph().add_one(Reduce{kind, needed}, {x});
}

Value reduce(Reduction kind, Value x, std::initializer_list<int64_t> axes) {
  return reduce(kind, x, Axes(axes));
}

Value mean(Value x, const Axes& axes) {
  const Value total = sum(cast(x, kFloat), axes);
  int64_t count = 1;
  for (const int64_t axis : axes) count *= x.size(axis);
  return total / count;
}

Value sum_all(Value x) { return reshape(sum(x, all_axes(x.rank())), {}); }

Value gather(Value source, int64_t axis, Value indices) {
  axis = wrap_axis(axis, source.rank());
  require(indices.rank() == source.rank(), "indices ", indices.shape(), " do not have the rank of ",
          source.shape());
  const Shape rest =
      broadcast_shapes(with_size(source.shape(), axis, 1), with_size(indices.shape(), axis, 1));
  return source.graph().add_one(Gather{axis},
                                {broadcast_to(source, with_size(rest, axis, source.size(axis))),
                                 broadcast_to(indices, with_size(rest, axis, indices.size(axis)))});
}

Value take(Value source, int64_t axis, Value indices) {
  axis = wrap_axis(axis, source.rank());
  const Value along_axis =
      reshape(indices, with_size(Shape(source.shape().size(), 1), axis, indices.count()));
  Shape shape = source.shape();
  shape.insert(shape.erase(shape.begin() + axis), indices.shape().begin(), indices.shape().end());
  return reshape(gather(source, axis, along_axis), shape);
}

Value matmul(Value a, Value b) {
  require(a.rank() >= 2 && b.rank() >= 2, "cannot multiply ", a.shape(), " by ", b.shape(), " as matrices");
  const auto batch_of = [](Value x) { return Shape(x.shape().begin(), x.shape().end() - 2); };
  const Shape batch = broadcast_shapes(batch_of(a), batch_of(b));
  const auto batched = [&](Value x) {
    Shape shape = batch;
    shape.insert(shape.end(), x.shape().end() - 2, x.shape().end());
    return broadcast_to(x, shape);
  };
  return a.graph().add_one(MatMul{}, {batched(a), batched(b)});
}

}  // namespace redpoll::graph
